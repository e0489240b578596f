"""Findings that can be compared between two runs."""


def figures(findings):
    """All but the calls' times, and the advice that may rest on them."""
    found = findings.to_dict()
    for result in [*found["results"], *found["references"]]:
        del result["seconds_per_call"]
    return found | {"advice": None}
