from hopline.ratelimit import buckets
from hopline.ratelimit.buckets import Buckets


def drained(now=0):
    bucket = Buckets(burst=3, interval=10)
    for _ in range(3):
        assert bucket.wait("a", now) == 0
        bucket.take("a", now)
    return bucket


def test_after_a_burst_tokens_come_one_an_interval():
    bucket = drained()
    assert [bucket.wait("a", now) for now in (0, 4, 10)] == [10, 6, 0]
    assert bucket.wait("b", 0) == 0


def test_a_long_rest_earns_no_more_than_the_burst():
    bucket = drained()
    for _ in range(3):
        bucket.take("a", 1000)
    assert bucket.wait("a", 1000) == 10


def test_a_clock_that_steps_back_does_not_lengthen_the_wait():
    bucket = drained(now=5000)
    assert [bucket.wait("a", now) for now in (0, 10)] == [10, 0]


def test_a_clock_that_steps_back_empties_no_bucket():
    bucket = Buckets(burst=3, interval=10, max_debt=60)
    assert bucket.try_take("long ago", 4000)
    assert bucket.try_take("just now", 5000)
    assert bucket.try_take("afterwards", 0)
    keys = ("long ago", "just now", "afterwards")
    assert [sum(bucket.try_take(key, 0) for _ in range(9)) for key in keys] == [3, 2, 2]


def test_the_key_used_longest_ago_makes_room(monkeypatch):
    monkeypatch.setattr(buckets, "MAX_KEYS", 2)
    bucket = Buckets(burst=1, interval=10)
    for key in "abac":
        bucket.take(key, 0)
    assert [bucket.wait(key, 0) > 0 for key in "abc"] == [True, False, True]


def test_a_bucket_is_drained_no_deeper_than_its_debt_and_never_filled_by_that():
    bucket = Buckets(burst=3, interval=10, max_debt=20)
    waits = []
    for backlog in (40, 10, 999):
        bucket.drain("a", 0, backlog)
        waits.append(bucket.wait("a", 0))
    assert waits == [20, 20, 30]


def test_a_bucket_is_forgotten_once_it_is_full_again_and_no_sooner():
    bucket = Buckets(burst=1, interval=10)
    assert bucket.try_take("early", 0)
    assert bucket.try_take("late", 5)
    assert bucket.try_take("new", 11)
    assert list(bucket._full_at) == ["late", "new"]
    assert not bucket.try_take("late", 11)
    assert bucket.try_take("early", 11)
