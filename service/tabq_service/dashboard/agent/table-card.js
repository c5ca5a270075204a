// An agent's Q-table, paginated by state and by action.

import { getParam, getCountParam, getListParam, setParams } from "../shared/url-state.js";
import { getActions, getBinning, hasMixedPolicy, isRebuiltByPlans, isTiled } from "../shared/agent-info.js";
import { getAgentPath, sendRequest, recoverFrom } from "../shared/api.js";
import { cloneTemplate, onClick, updateChildren } from "../shared/dom.js";
import { compareValues, formatPageRange } from "../shared/format.js";
import { getKnownValues, renderLegend, computeScale } from "../shared/colour-scale.js";
import { createPager } from "../shared/pager.js";
import { findObservation, findState } from "./search.js";
import { renderHeatMap, renderRowDetail } from "./table-cells.js";

const STATES_PER_PAGE = 16;
const ACTIONS_PER_PAGE = 8;
// The service's pages are unordered. A chunk is larger than a displayed page, so that a small table is fully sorted.
const MAX_CHUNK_STATES = 1024;
const MAX_CHUNK_VALUES = 16_000;

/**
 * URL parameters: the cursors of the chunks after the first, the plan whose rows they index, the offset in the last
 * chunk, and the first action.
 */
export const FIRST_PAGE = { parts: null, plan: null, offset: null, action: null };

export function createTableCard(refresh) {
  const card = cloneTemplate("table-card");
  const statePages = createPager("states", refresh);
  const actionPages = createPager("actions", refresh);

  async function load(agent) {
    const probabilities = hasMixedPolicy(agent) && !isTiled(agent); // a tile has no policy
    const readRows = (body) => sendRequest("POST", `${getAgentPath(agent.id)}/rows`, { ...body, probabilities });
    const limit = Math.min(MAX_CHUNK_STATES, Math.floor(MAX_CHUNK_VALUES / getActions(agent).length));
    const requested = await loadChunk(readRows, limit, getListParam("parts") ?? []);
    const isOutdated = requested.cursorStack.length > 0 && getPlanId(requested) !== getParam("plan");
    const chunk = isOutdated ? { ...(await loadChunk(readRows, limit, [])), isOutdated } : requested;
    // `find` is typed text, which is an observation if the agent has bins. `row` is the state of a stored row.
    const text = getParam("row") ?? getParam("find");
    const isObservation = getBinning(agent).bins && !getParam("row");
    const found = text ? await (isObservation ? findObservation(agent, text) : findState(text, readRows)) : null;
    const rows = chunk.rows.sort((left, right) => compareValues(left.state, right.state));
    return { ...chunk, rows, limit, found, isWholeTable: !chunk.cursorStack.length && !chunk.cursor };
  }

  function draw(agent, chunk) {
    const { found } = chunk;
    const scale = computeScale(getKnownValues(found?.rows ?? chunk.rows));
    card.actionFooter.hidden = Boolean(found) || getActions(agent).length <= ACTIONS_PER_PAGE;
    card.all.hidden = !found;
    card.mixedNote.hidden = !(found ?? chunk).rows[0]?.probabilities;
    card.worstCaseNote.hidden = agent.settings.algorithm !== "minimax_q";
    card.state.placeholder = getBinning(agent).bins
      ? "Find a state by its raw observation"
      : "Find a state, such as [0,1]";
    if (found) {
      statePages.setTargets(null, null);
      updateChildren(card.stateNote, found.note);
      updateChildren(card.table, ...found.rows.map((row) => renderRowDetail(agent, row, scale)));
    } else {
      updateChildren(card.table, renderHeatMap(agent, paginateStates(agent, chunk), paginateActions(agent), scale));
    }
    card.legend.hidden = scale.low === scale.high;
    updateChildren(card.legend, renderLegend(scale));
  }

  function paginateStates(agent, chunk) {
    const { rows, cursorStack, cursor, limit, isWholeTable, isOutdated } = chunk;
    const offset = !isOutdated && getCountParam("offset") < rows.length ? getCountParam("offset") : 0;
    const shown = rows.slice(offset, offset + STATES_PER_PAGE);
    const toParams = (cursors, start) => ({
      parts: cursors.join() || null,
      plan: cursors.length ? getPlanId(chunk) : null,
      offset: start || null,
    });
    const lastPageOffset = limit - 1 - ((limit - 1) % STATES_PER_PAGE);
    statePages.setTargets(
      offset
        ? toParams(cursorStack, Math.max(0, offset - STATES_PER_PAGE))
        : cursorStack.length && toParams(cursorStack.slice(0, -1), lastPageOffset),
      offset + STATES_PER_PAGE < rows.length
        ? toParams(cursorStack, offset + STATES_PER_PAGE)
        : cursor && toParams([...cursorStack, cursor], 0),
    );
    const range = formatPageRange(cursorStack.length * limit + offset, shown.length, agent.states);
    const noun = isTiled(agent) ? "Tiles" : "States";
    const restartNote = isOutdated ? ". A new plan replaced the rows, so this is the first page again." : "";
    updateChildren(card.stateNote, `${noun} ${range}${isWholeTable ? "" : ", in no particular order"}${restartNote}`);
    return shown;
  }

  function paginateActions(agent) {
    const all = [...getActions(agent).keys()];
    const first = getCountParam("action") < all.length ? getCountParam("action") : 0;
    const shown = all.slice(first, first + ACTIONS_PER_PAGE);
    const toParams = (start) => ({ action: start > 0 ? start : null });
    actionPages.setTargets(
      first && toParams(first - ACTIONS_PER_PAGE),
      first + ACTIONS_PER_PAGE < all.length && toParams(first + ACTIONS_PER_PAGE),
    );
    const range = formatPageRange(first, shown.length, all.length);
    updateChildren(card.actionNote, `Actions ${range}. Click a state to see them all.`);
    return shown;
  }

  function searchState(text, row = null) {
    card.state.value = text;
    setParams({ find: text || null, row });
    refresh();
  }

  card.state.value = getParam("find") ?? "";
  card.search.addEventListener("submit", (event) => {
    event.preventDefault();
    searchState(card.state.value);
  });
  card.state.addEventListener("input", () => card.state.value || searchState(""));
  card.all.addEventListener("click", () => searchState(""));
  onClick(card.table, "state", (state) => searchState("", state));
  card.stateFooter.append(statePages.root);
  card.actionFooter.append(actionPages.root);
  return { root: card.root, load, draw };
}

/** Identifies the plan that made the rows of a chunk. A cursor is valid only within one plan. */
function getPlanId({ agent, counters }) {
  return isRebuiltByPlans(agent) ? String(counters.planned_at) : null;
}

/** An invalid cursor, as in a truncated link, falls back to the first chunk. */
async function loadChunk(readRows, limit, cursorStack) {
  const chunk = cursorStack.length
    ? await readRows({ limit, cursor: cursorStack.at(-1) }).catch(recoverFrom([422], null))
    : null;
  return chunk ? { ...chunk, cursorStack } : { ...(await readRows({ limit })), cursorStack: [] };
}
