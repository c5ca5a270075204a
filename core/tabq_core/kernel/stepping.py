"""The act/observe state machine, shared by the actor, the Python training loop and the compiled loop.

An on-policy update needs the next action. `learn_transition` chooses it and returns it as the pending action. The
caller stores that integer and passes it to its next `select_action`, so the action learned from is the one taken.
"""

from tabq_core.batches.batch import NO_MASK
from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.numerics import RngState
from tabq_core.kernel.policies import choose_action
from tabq_core.kernel.rows import copy_mask, resolve_row
from tabq_core.kernel.state import OVERFLOW, STATE_SCRATCH_ROW, WRITTEN, Flags, Journal, KernelState, Record, RowIndices
from tabq_core.kernel.update import resolve_masks, update
from tabq_core.schema.transitions import NO_ACTION


@jit_inline.kernel_only
def select_action(
    table: KernelState, rows: RowIndices, mask: int, epsilon: float, rng_state: RngState, pending_action: int
) -> int:
    """Returns `pending_action` if there is one and `mask` allows it, and otherwise draws an action."""
    if pending_action != NO_ACTION and table.masks[mask, pending_action]:
        return pending_action
    return choose_action(table, resolve_row(table, rows, STATE_SCRATCH_ROW), mask, epsilon, rng_state)[0]


@jit_inline.kernel_only
def learn_transition(
    table: KernelState,
    transition: Record,
    rows: RowIndices,
    next_rows: RowIndices,
    masks: Flags,
    epsilon: float,
    rng_state: RngState,
) -> int:
    """Learns `transition`, which indexes `masks`. Returns the pending action, `NO_ACTION` or `OVERFLOW`."""
    pending_action = NO_ACTION
    if table.features.on_policy and transition.next_action == NO_ACTION and not transition.terminated:
        next_mask = resolve_masks(table, transition, rows, next_rows, masks)[1]
        transition.next_action = select_action(table, next_rows, next_mask, epsilon, rng_state, pending_action)
        pending_action = NO_ACTION if transition.ends else int(transition.next_action)
    if not update(table, transition, rows, next_rows, masks, transition.stream):
        return OVERFLOW
    transition.frozen = table.rule[0].frozen
    return pending_action


@jit_inline.kernel_only
def append_transition(journal: Journal, state: RowIndices, next_state: RowIndices, tilings: int) -> int:
    """Starts the journal's next entry, without masks. Returns its index."""
    index = journal.marks[WRITTEN] & (len(journal.transitions) - 1)  # its length is a power of two
    transition = journal.transitions[index]
    transition.clipped, transition.mask, transition.next_mask = state[tilings], NO_MASK, NO_MASK
    transition.counterfactual_count, transition.is_counterfactual = 0, False
    for tiling in range(tilings):
        journal.rows[index, 0, tiling], journal.rows[index, 1, tiling] = state[tiling], next_state[tiling]
    return int(index)


@jit_inline.kernel_only
def append_masks(journal: Journal, index: int, mask: Flags | bytes, next_mask: Flags | bytes) -> None:
    """Stores the masks of journal entry `index`. An empty mask is absent."""
    transition = journal.transitions[index]
    if len(mask):
        transition.mask = 2 * index
        copy_mask(mask, journal.masks[transition.mask])
    if len(next_mask):
        transition.next_mask = 2 * index + 1
        copy_mask(next_mask, journal.masks[transition.next_mask])
