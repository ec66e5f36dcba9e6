"""Where a cluster's shards go, and when they are told to stop."""

from cordon.ray import Ledger, best_stocked


def test_a_shard_goes_where_most_of_its_images_are():
    images = {"empty": [], "some": ["a"], "more": ["a", "b"]}
    assert best_stocked(images, {"a"}) == ["some", "more"]
    assert best_stocked(images, {"a", "b", "c"}) == ["more"]
    assert best_stocked(images, {"c"}) == list(images)


def test_the_time_cap_counts_from_the_start_of_the_run():
    ledger = Ledger({"seconds": 60}, {})
    assert ledger.may_go_on("first", {})
    ledger.started -= 60
    assert not ledger.may_go_on("second", {})


def test_a_provider_error_stops_a_run_only_before_any_reply():
    for replies in [0, 1]:
        ledger = Ledger({"steps": None}, {"replies": 9})
        assert ledger.may_go_on("first", {"replies": replies})
        ledger.note_provider_error()
        assert ledger.may_go_on("second", {}) == bool(replies)
