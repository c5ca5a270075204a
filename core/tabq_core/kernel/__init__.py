"""The compiled part of the core: update rules and policies as short functions over arrays.

No function here checks an index, so all inputs must be validated. Python calls it through `entry_points`.
"""
