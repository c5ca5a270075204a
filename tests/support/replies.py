"""Shared data and assertions for tests of the HTTP API."""

STEP = {"state": "A", "action": 0, "reward": 0.5, "next_state": "B"}


def assert_problem(response, status, *substrings):
    assert response.status_code == status, response.text[:500]
    assert response.headers["Content-Type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    assert problem["code"]
    for substring in substrings:
        assert substring in problem["detail"]
