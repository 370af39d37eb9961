"""Print a made-up request log of a payment model as JSON Lines, with three everyday faults.

    python examples/model_inputs.py > requests.jsonl

Each request has numbers and categories, the model's score, ids, a time and an email address.
"""

import json

import numpy as np

REQUESTS = 40_000
SLOW_KIOSKS, RENAMED_COUNTRY, STUCK_FLAG = (
    range(12_000, 16_000),
    range(22_000, 26_000),
    range(32_000, REQUESTS),
)
CHANNELS = {"web": 0.6, "app": 0.36, "kiosk": 0.04}
COUNTRIES = {"DE": 0.4, "FR": 0.3, "GB": 0.2, "NL": 0.1}
# For each plan: its share, and its usual amount and account age.
PLANS = {"personal": (0.7, 60, 400), "business": (0.25, 240, 900), "trial": (0.05, 20, 10)}

rng = np.random.default_rng(0)

for number in range(REQUESTS):
    plan = str(rng.choice(list(PLANS), p=[share for share, _, _ in PLANS.values()]))
    _, amount, age = PLANS[plan]
    features = {
        "amount": round(rng.normal(amount, amount / 8), 2),
        "account_age_days": round(rng.normal(age, age / 8)),
        "session_seconds": round(rng.normal(90, 15), 1),
        "plan": plan,
        "channel": str(rng.choice(list(CHANNELS), p=list(CHANNELS.values()))),
        "country": str(rng.choice(list(COUNTRIES), p=list(COUNTRIES.values()))),
        "new_device": bool(rng.random() < 0.2),
    }
    if number in SLOW_KIOSKS and features["channel"] == "kiosk":
        features["session_seconds"] += 40
    if number in RENAMED_COUNTRY and features["country"] == "GB":
        features["country"] = "UK"
    if number in STUCK_FLAG:
        features["new_device"] = True
    request = {
        "request_id": f"{features['channel']}-{number}",
        "received_at": 1_767_225_600_000 + 50 * number,
        "email": f"customer{rng.integers(10**6)}@example.com",
        "features": features,
        "score": round(rng.beta(2, 20), 4),
    }
    print(json.dumps(request))
