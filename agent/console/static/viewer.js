// The review page's viewer: where it stands in the scan, and the controls that move it.

import { Pane, acrossAndDown, ask, find, report, toggles, viewer } from "./pane.js";

class View {
  constructor(scan) {
    // In the order of the page's list, which has the doubtful structures first.
    const names = toggles.map((each) => each.dataset.structure).filter((name) => scan.centres[name]);
    const centres = names.map((name) => ({ name, at: scan.centres[name] }));
    Object.assign(this, { scan, centres, gaps: [], axis: 2, at: [...centres[0].at], name: names[0] });
    this.bare = Boolean(scan.pet || scan.reviewed);
    find("#window").append(...scan.windows.map((name) => new Option(name)));
    find("#pet").parentElement.hidden = !scan.pet;
    find("#pet + span").textContent = `PET, SUVbw 0 to ${scan.pet}`;
    find("#key").hidden = !scan.reviewed;
    find(".panes").classList.toggle("paired", scan.baseline);
    this.panes = [new Pane(this, "main", () => this.axis)];
    if (scan.baseline) this.panes.push(new Pane(this, "baseline", () => this.axis));
    for (const which of [1, 0]) this.panes.push(new Pane(this, "side", () => acrossAndDown(this.axis)[which]));
    report(this);
  }

  // The first picture goes ahead of all that takes longer.
  async open() {
    await this.panes[0].refresh();
    for (const button of viewer.querySelectorAll("[data-axis]")) {
      button.addEventListener("click", () => this.turnTo(Number(button.dataset.axis)));
    }
    find("#position").addEventListener("input", ({ target }) => this.moveTo(this.axis, +target.value));
    document.addEventListener("input", (event) => this.onInput(event));
    document.addEventListener("keydown", (event) => this.onKey(event));
    window.addEventListener("focus", () => this.update()); // as after signing in elsewhere
    this.link("centre", this.centres, "Go to it");
    this.update();
    if (!this.bare) return;
    const start = String(this.at);
    ({ gaps: this.gaps } = await ask("overlays")); // if they fail, the scan can still be read
    this.bare = false;
    this.update();
    this.link("differs", this.gaps, "Go to where they differ most");
    if (this.gaps.length && String(this.at) === start) this.goTo(this.gaps[0]);
  }

  link(kind, places, title) {
    for (const anchor of document.querySelectorAll(`[data-${kind}]`)) {
      const place = places.find(({ name }) => name === anchor.dataset[kind]);
      const onclick = (event) => {
        event.preventDefault();
        this.goTo(place);
      };
      if (place) Object.assign(anchor, { href: "#viewer", title, onclick });
    }
  }

  update() {
    for (const button of viewer.querySelectorAll("[data-axis]")) {
      button.ariaPressed = Number(button.dataset.axis) === this.axis;
    }
    Object.assign(find("#position"), { max: this.scan.size[this.axis] - 1, value: this.at[this.axis] });
    for (const pane of this.panes) {
      pane.draw();
      pane.refresh();
    }
  }

  moveTo(axis, index) {
    this.at[axis] = Math.min(Math.max(index, 0), this.scan.size[axis] - 1);
  }

  goTo({ name, at }) {
    at.forEach((index, axis) => this.moveTo(axis, index));
    this.name = name;
    toggles.find((each) => each.dataset.structure === name).checked = true;
    this.update();
  }

  goToNext(places) {
    const next = places[(places.findIndex(({ name }) => name === this.name) + 1) % places.length];
    if (next) this.goTo(next);
  }

  scroll(axis, steps) {
    this.moveTo(axis, this.at[axis] + steps);
    this.update();
  }

  turnTo(axis) {
    this.axis = axis;
    this.update();
  }

  onInput({ target }) {
    if (target.matches("[data-group]")) {
      for (const each of target.closest("tbody").querySelectorAll("[data-structure]")) each.checked = target.checked;
    }
    this.update();
  }

  // The keys are the viewer's whichever control was used last, unless text is being typed.
  onKey(event) {
    if (event.target.type === "text" || event.ctrlKey || event.metaKey || event.altKey) return;
    const axis = this.panes.find((pane) => pane.element === event.target)?.axisOf() ?? this.axis;
    const windows = find("#window");
    const action = {
      arrowup: () => this.scroll(axis, 1),
      arrowdown: () => this.scroll(axis, -1),
      pageup: () => this.scroll(axis, 5),
      pagedown: () => this.scroll(axis, -5),
      a: () => this.turnTo(2),
      c: () => this.turnTo(1),
      s: () => this.turnTo(0),
      w: () => (windows.selectedIndex = (windows.selectedIndex + 1) % windows.length),
      z: () => find("#whole").click(),
      x: () => find("#crosshair").click(),
      n: () => this.goToNext(this.centres),
      d: () => this.goToNext(this.gaps),
      ...Object.fromEntries(toggles.map((toggle, index) => [index + 1, () => toggle.click()])),
    }[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
    this.update();
  }
}

ask("scan")
  .then((scan) => new View(scan).open())
  .catch((error) => report(viewer, error));
