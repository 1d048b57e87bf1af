from agent.training.archive_cases import as_at_the_start


def test_a_stopped_run_resumes_with_the_cases_that_it_began_with(tmp_path):
    first, grown = {"a": ["a1"], "b": ["b1"]}, {"a": ["a1", "a2"], "b": ["b1"], "c": ["c1"]}
    as_at_the_start(first, tmp_path)
    (tmp_path / "segmenter.checkpoint").touch()
    assert as_at_the_start(grown, tmp_path) == first


def test_a_run_that_never_began_takes_the_cases_that_came_since(tmp_path):
    as_at_the_start({"a": ["a1"]}, tmp_path)
    assert list(as_at_the_start({"a": ["a1"], "b": ["b1"]}, tmp_path)) == ["a", "b"]
