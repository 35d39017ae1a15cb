from functools import partial

from tritongemm.benchmark import timing


def test_a_race_rests_alternates_and_takes_medians(monkeypatch):
    events = []
    monkeypatch.setattr(timing.time, "sleep", lambda seconds: events.append("-"))
    readings = {"a": [1, 5, 900, 4, 6, 3], "b": [1, 20, 10, 30, 0, 40]}  # the first of each only sizes the rest

    def timer(name):
        events.append(name)
        return readings[name].pop(0)

    assert timing.race({name: partial(timer, name) for name in readings}) == {"a": 5, "b": 20}
    assert "".join(events) == "ab" + "-a-b" + "-b-a-a-b" * 2
