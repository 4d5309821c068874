"""Changing one value of a JSON document, which changing its bytes rarely does without breaking it."""

import json

ODD_VALUES = json.dumps(
    [
        *(None, True, 0, -1, 1.0, 1e-320, 1e308, float("nan"), 2**63, 2**64, 10**400),
        *([], [[]], [None], [{}], {}, {"": {}}),
        *("", " ", "0", "a\r\nb", "\0", "\ud800", "é", "\u202e", "<b>", "x" * 300),
        *("https://", "https://[::1", "https://a.example:0", "http://127.0.0.1/", "https://u@a.example/#f"),
    ]
)


def with_one_change(data, random):
    """None if `data` is not JSON."""
    try:
        root = [json.loads(data)]
        places = list(_places(root))
        holder, key = random.choice(places)
        other_holder, other_key = random.choice(places)
        moved = json.loads(json.dumps(other_holder[other_key]))
    except (ValueError, RecursionError):
        return None
    match random.randrange(6):
        case 0 if holder is not root:
            del holder[key]
        case 1:
            holder[key] = moved
        case 2 if isinstance(holder, dict):
            holder[random.choice([key.upper(), str(other_key)])] = moved
        case 2:
            holder.append(holder[key])
        case _:
            holder[key] = random.choice(json.loads(ODD_VALUES))
    return json.dumps(root[0]).encode()


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
