"""The labels from which the dashboard lays out an agent's states as a grid."""

from typing import Any


def get_grid_labels(env: Any) -> dict[str, Any]:
    """Returns the `columns` and `directions` labels of a Gymnasium grid task.

    Args:
        env: An environment. Only FrozenLake, CliffWalking, their subclasses and their `Tabular` copies have labels.
    """
    task = getattr(env, "unwrapped", env)
    if type(task).__name__ == "Tabular" and str(getattr(task.spec, "entry_point", "")).startswith("gymnasium."):
        task = task.spec.make().unwrapped  # the copy keeps only the transition table
    class_names = {cls.__name__ for cls in type(task).__mro__}
    if "FrozenLakeEnv" in class_names:
        return {"columns": int(task.ncol), "directions": "left,down,right,up"}
    if "CliffWalkingEnv" in class_names:
        return {"columns": int(task.shape[1]), "directions": "up,right,down,left"}
    return {}
