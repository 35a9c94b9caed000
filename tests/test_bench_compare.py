"""`make bench-compare` pairs each row of one commit with the same row of the other."""

from bench.compare import named_rows


def test_rows_pair_up_although_the_runs_took_different_numbers_of_samples():
    def names(count):
        works = ["idle", "", "and afterwards", f"the slowest of those {count:,}"]
        return [name for name, _ in named_rows({"work": work, "unit": "ms"} for work in works)]

    assert names(1570) == names(998)
    assert len(set(names(1570))) == 4
