"""The likeness of two T2s, for one person and for two, in both orders."""

from agent.demo.phantoms import neck_t2
from tests.benchmarks.pipelines.followup_accuracy import visit
from tests.support.patients.people import CHANGES, compared, head, muscles, reach_of


def both_ways(name, before, reach, after):
    forth, there = compared(before, reach, after)
    back, _ = compared(after, there, before)
    print(f"{name}: {forth and round(forth, 2)}, reversed {back and round(back, 2)}", flush=True)
    return there


def main():
    first, reach = head("baseline"), reach_of(muscles())
    for who in ("another-person", "same-person"):
        there = both_ways(who, first, reach, later := head(who))
        for change in CHANGES:
            both_ways(f"{who}, {change.__name__}", first, reach, change(later))
    both_ways("another-person, against the second visit", later, there, head("another-person"))
    neck, glands = visit(0)
    both_ways("a neck, against another person's head", neck, reach_of(glands), first)
    for seed in (100, 101):
        treated, _ = visit(seed, "shrunk, and a part lost")
        both_ways("a neck, after modelled treatment", neck, reach_of(glands), treated)
    demo, glands = neck_t2(1)
    both_ways("the demo's neck", demo, reach_of(glands), neck_t2(2, 0.25)[0])


if __name__ == "__main__":
    main()
