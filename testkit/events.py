"""Events as an older worker left them on the topic."""


def event_of_first_release(group, key, status="started", epoch=0, topic="t"):
    """As release 0.1.0 wrote it, with no severity, clusters or segment."""
    return {
        "id": f"{group}/{topic}/key/{key}/{epoch}/{int(status != 'started')}",
        **{"group": group, "model": f"{topic}/key/{key}", "epoch": epoch, "episode": 0, "cluster": 2},
        **{"kind": "shifted", "status": status, "summary": f"{key} rose"},
        "features": [{"name": key, "before": 1, "after": 2, "shift_sd": 3}],
        "window": {"first_seq": 0, "last_seq": 9, "start": None, "end": None},
    }
