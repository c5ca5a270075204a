"""The example requests of the OpenAPI document. They work in the order in which the page shows the operations."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    """One request to an operation.

    Attributes:
        body: The JSON body, or None if the operation has none.
        description: What the request shows, in Markdown.
    """

    body: Any = None
    description: str = ""


DEFAULT_AGENT = "demo"
DEFAULT_PARAMETERS: dict[str, dict[str, Any]] = {"import_agent": {"id": "demo:imported", "replace": True}}

_TRANSITION = {"state": "A", "action": 0, "reward": 0.5, "next_state": "B"}
_DEFAULT_BODIES = {
    "create_agent": {"actions": 2, "alpha": 0.1, "gamma": 0.9, "remember": True},
    "configure_agent": {"epsilon": 0.05},
    "act": {"state": "A"},
    "step": _TRANSITION,
    "learn": {"transitions": [_TRANSITION], "explain": True},
    "calls": {"calls": [{"agent": "demo", "step": _TRANSITION}, {"agent": "demo", "act": {"state": "A"}}]},
    "decide": {"state": "A", "decision_id": "order-17"},
    "reward": {"decision_id": "order-17", "reward": 7.5},
    "end_episode": {},
    "adopt_decisions": {"decisions": [{"id": "actor-1-0", "state": '"A"', "action": 1, "stream": "actor-1"}]},
    "plan": {},
    "lease_seed": {"seed": "0", "holder": "actor-1"},
    "set_rows": {"rows": [{"state": "A", "q": [2, 0]}, {"state": "B", "q": [1, 3]}]},
    "read_rows": {"states": ["A"]},
    "fork_agent": {"id": "demo:v1", "settings": {"frozen": True}, "replace": True},
}
_CAR_TRANSITIONS = [
    {"state": [-0.52, 0.003], "action": 2, "reward": -1, "next_state": [-0.516, 0.004]},
    {"state": [-0.516, 0.004], "action": 0, "reward": -1, "next_state": [-0.513, 0.003]},
    {"state": [-0.513, 0.003], "action": 1, "reward": -1, "next_state": [-0.51, 0.003]},
]

# By the id of the agent, and then by operation.
EXAMPLES: dict[str, dict[str, Example]] = {
    DEFAULT_AGENT: {operation: Example(body) for operation, body in _DEFAULT_BODIES.items()},
    "demo:dyna": {
        "create_agent": Example(
            {"actions": 3, "algorithm": "dyna_q", "default_action": 1},
            "`dyna_q` stores its transitions, chooses its own bins, and plans in a model that it fits to them.",
        ),
        "get_agent": Example(),
        "act": Example(
            {"state": [0.4, -0.06], "greedy": True},
            "The agent has no experience of this state, so `known` is false and it takes its `default_action`.",
        ),
        "learn": Example({"transitions": _CAR_TRANSITIONS}, "Continuous states are sent as they are."),
        "plan": Example(
            {}, "Plan ahead of the schedule. The agent then has `fitted_bins`, `planned_at` and `model_error`."
        ),
        "get_experience": Example(),
        "fork_agent": Example(
            {"id": "demo:relearned", "settings": {"algorithm": "q_learning"}, "replace": True},
            "With other `bins`, `tilings`, `algorithm` or `objective`, the copy learns the stored experience again.",
        ),
        "delete_agent": Example(),
    },
    "demo:auto-bins": {
        "create_agent": Example(
            {"actions": 3, "bins": "auto", "experience_capacity": 20_000},
            "Q-learning that fits its bins to its experience, of which it keeps the latest 20,000 transitions.",
        ),
        "step": Example(_CAR_TRANSITIONS[0], "Every state is exact until the agent first fits its bins."),
        "get_experience": Example(),
        "delete_agent": Example(),
    },
    "demo:counterfactual": {
        "create_agent": Example({"actions": ["low", "high"]}, "A seller that knows what each price would have earned."),
        "step": Example(
            _TRANSITION | {"action": "low", "counterfactuals": [{"action": "high", "reward": 2, "next_state": "C"}]},
            "`counterfactuals` updates the actions that were not taken too. The reply's `q` shows both updates.",
        ),
        "delete_agent": Example(),
    },
    "demo:minimax": {
        "create_agent": Example(
            {
                "actions": ["heads", "tails"],
                "algorithm": "minimax_q",
                "opponent_actions": ["heads", "tails"],
                "alpha": 1,
                "epsilon": 0.2,
            },
            "`minimax_q` learns the mixed policy with the best worst case in a two-player zero-sum game.",
        ),
        "learn": Example(
            {
                "transitions": [
                    {"state": "A", "action": own, "opponent_action": other, "reward": reward, "terminated": True}
                    for own, other, reward in (
                        ("heads", "heads", 3),
                        ("heads", "tails", 0),
                        ("tails", "heads", 0),
                        ("tails", "tails", 1),
                    )
                ]
            },
            "Each transition reports the `opponent_action`.",
        ),
        "read_rows": Example(
            {"states": ["A"], "probabilities": True},
            "The maximin policy plays heads with probability 0.25, which exploration raises to 0.3.",
        ),
        "delete_agent": Example(),
    },
}
