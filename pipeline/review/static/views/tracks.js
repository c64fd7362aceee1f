// The track list. A page has as many cards as fit the window, and a corrected track stays on its page.

import { saveAction, waitUntilSaved } from "../actions.js";
import { getJson } from "../api.js";
import { clamp, createElement, createTaxonName, getElement, showToast } from "../dom.js";
import { abbreviateTaxon, formatNumber, formatPercent, formatRange } from "../format.js";
import { navigateTo, saveRoute } from "../routing.js";
import { applyActionToCard, createTrackCommands } from "../track_commands.js";
import { createTrackImage, hasLoadedImage } from "../track_images.js";
import { createCorrectionBadge } from "../track_panel.js";
import { getPredictions, showDetail } from "./track_detail.js";
import { CONCERN_LABELS, filterForm, getFilter, setFilter, showFilterOptions } from "./track_filters.js";

const [MIN_CARD_WIDTH, MIN_CARD_HEIGHT, MAX_PAGE_SIZE] = [150, 165, 120];
const grid = getElement("grid");
const selectedKeys = new Set();
const correctedKeys = new Set(); // Since the list was loaded.
let keys = [];
let tiles = new Map(); // By key. It is empty while a page loads, so that no command reaches a hidden track.
let groupIndex = null;
let cursor = 0;
let columnCount = 1;
let pageSize = 1;
let requestId = 0;
let lastParameters = {};

const getPageStart = () => cursor - (cursor % pageSize);
const getPageKeys = () => keys.slice(getPageStart(), getPageStart() + pageSize);
const getQuery = () => (groupIndex === null ? getFilter() : { group: groupIndex });
const loadCards = () => getJson("cards", getPageKeys().map((key) => ["key", key]));

export const element = getElement("tracks");

export async function enter(parameters) {
  if (!Object.keys(parameters).length) parameters = lastParameters;
  groupIndex = parameters.group ?? null;
  filterForm.hidden = groupIndex !== null;
  getElement("group-toolbar").hidden = groupIndex === null;
  setFilter(parameters);
  await loadList(parameters.track);
}

export function leave() {
  requestId += 1;
  tiles = new Map();
}

async function loadList(cursorKey) {
  const currentId = ++requestId;
  tiles = new Map();
  await waitUntilSaved();
  const list = await getJson("tracks", getQuery());
  if (currentId !== requestId) return;
  keys = list.keys;
  correctedKeys.clear();
  showFilterOptions(list);
  await loadPage(keys.indexOf(cursorKey));
}

function fitGrid() {
  columnCount = Math.max(1, Math.floor(grid.clientWidth / MIN_CARD_WIDTH));
  const rowCount = clamp(Math.floor(grid.clientHeight / MIN_CARD_HEIGHT), 1, Math.floor(MAX_PAGE_SIZE / columnCount));
  pageSize = columnCount * rowCount;
  grid.style.gridTemplate = `repeat(${rowCount}, minmax(0, 1fr)) / repeat(${columnCount}, minmax(0, 1fr))`;
}

async function loadPage(index) {
  const currentId = ++requestId;
  tiles = new Map();
  selectedKeys.clear();
  fitGrid();
  cursor = clamp(index, 0, keys.length - 1);
  await waitUntilSaved();
  const cards = await loadCards();
  if (currentId !== requestId) return;
  const existingKeys = new Set(cards.map(({ key }) => key));
  const removedKeys = new Set(getPageKeys()).difference(existingKeys); // By a merge, for example.
  if (removedKeys.size) {
    keys = keys.filter((key) => !removedKeys.has(key));
    return loadPage(cursor);
  }
  tiles = new Map(cards.map((card) => [card.key, createTile(card)]));
  grid.replaceChildren(...(cards.length ? tiles.values() : [createElement("p.empty", {}, "No track matches.")]));
  getElement("track-range").textContent = formatRange(getPageStart(), cards.length, keys.length);
  showCursor();
}

function createTile(card) {
  const tile = createElement("div.tile", { role: "option" }, createElement("div.crop", {}, createTrackImage(card, "crop")), createElement("div.caption"));
  tile.onclick = (event) => {
    const index = keys.indexOf(card.key);
    if (!tiles.size) return;
    if (event.shiftKey) selectRange(index);
    else if (event.ctrlKey || event.metaKey) toggleSelection(card.key, keys[cursor]);
    else selectedKeys.clear();
    moveCursor(index);
  };
  tile.ondblclick = openFrame;
  return fillTile(tile, card);
}

function describeScore({ correction, reason, label, taxon, score, is_few_shot }) {
  if (is_few_shot && label === taxon) return `learned ${formatPercent(score)}`;
  return correction || reason ? "" : formatPercent(score);
}

function fillTile(tile, card) {
  const concern = card.excluded || (card.concern === "maxn" ? `MaxN ${card.max_n}` : CONCERN_LABELS[card.concern]);
  const badge = createCorrectionBadge(card) || (concern && createElement(`span.badge.is-${card.excluded ? "excluded" : card.concern}`, {}, concern));
  const score = createElement("span.muted", {}, describeScore(card));
  tile.card = card;
  Object.assign(tile.dataset, { key: card.key, correction: card.correction });
  tile.lastChild.replaceChildren(createTaxonName(card, abbreviateTaxon(card, 19)), createElement("span.card-status", {}, badge, score));
  return tile;
}

function showCursor() {
  for (const [key, tile] of tiles) {
    tile.classList.toggle("cursor", key === keys[cursor]);
    tile.ariaSelected = selectedKeys.has(key);
  }
  getElement("selection-count").textContent = selectedKeys.size ? `${formatNumber(selectedKeys.size)} selected` : "";
  getElement("select-more").textContent = !selectedKeys.size ? "Select page" : hasSelectedPageOnly() ? "Select all" : "Select none";
  showDetail(tiles.get(keys[cursor])?.card);
  const parameters = { ...getQuery(), track: keys[cursor] };
  if (groupIndex === null) lastParameters = parameters;
  saveRoute("tracks", parameters);
}

function moveCursor(index) {
  const start = getPageStart();
  if (index >= keys.length && cursor === keys.length - 1) showToast("This is the last track of the list");
  cursor = clamp(index, 0, keys.length - 1);
  return getPageStart() === start ? showCursor() : loadPage(cursor);
}

/** The first Ctrl-click also selects `anchorKey`, as in a file manager. */
function toggleSelection(key, anchorKey = key) {
  if (!selectedKeys.size && anchorKey !== key) selectedKeys.add(anchorKey);
  if (!selectedKeys.delete(key)) selectedKeys.add(key);
}

/** Select from the cursor to `index`, within the page. Return the end of the range. */
function selectRange(index) {
  const end = clamp(index, getPageStart(), getPageStart() + tiles.size - 1);
  keys.slice(Math.min(cursor, end), Math.max(cursor, end) + 1).forEach((key) => selectedKeys.add(key));
  return end;
}

const hasSelectedPageOnly = () => selectedKeys.size === tiles.size && tiles.keys().every((key) => selectedKeys.has(key));

/** Select the page, or if it is selected, the tracks of the list that have not been corrected since it was loaded. */
function extendSelection(event) {
  const newKeys = hasSelectedPageOnly() ? keys.filter((key) => !correctedKeys.has(key)) : selectedKeys.size && !event.key ? [] : getPageKeys();
  selectedKeys.clear();
  newKeys.forEach((key) => selectedKeys.add(key));
  showCursor();
}

function getTarget() {
  const targetKeys = selectedKeys.size ? [...selectedKeys] : [keys[cursor]];
  const visibleTiles = targetKeys.map((key) => tiles.get(key)).filter((tile) => tile && hasLoadedImage(tile));
  return { keys: targetKeys, cards: visibleTiles.map(({ card }) => card) };
}

/** Show the correction and move on at once. `refresh` then shows what the server has. */
async function applyAction(action) {
  const changedKeys = new Set(action.kind === "accept" ? Object.keys(action.seen) : action.tracks);
  const previousCursor = cursor;
  changedKeys.forEach((key) => correctedKeys.add(key));
  tiles.forEach((tile) => fillTile(tile, applyActionToCard(tile.card, action)));
  const saving = saveAction(action);
  selectedKeys.clear();
  let index = cursor;
  while (changedKeys.has(keys[index]) && index < getPageStart() + tiles.size) index += 1;
  moveCursor(Math.min(index, keys.length - 1));
  if ((await saving)?.is_saved || element.hidden) return;
  changedKeys.forEach((key) => correctedKeys.delete(key));
  await loadPage(previousCursor);
}

async function mergeTracks() {
  if (selectedKeys.size < 2) return showToast("Select the tracks of one animal with Ctrl-click or Space, and then merge them");
  const result = await saveAction({ kind: "merge", tracks: [...selectedKeys] });
  if (result && !element.hidden) await loadList(result.tracks[0]);
}

function openFrame() {
  const { card } = tiles.get(keys[cursor]);
  navigateTo("footage", { deployment: card.deployment, source: card.source, frame: card.max_n_frame ?? card.best_frame, track: card.key });
}

const trackCommands = createTrackCommands(getTarget, applyAction, getPredictions);

export function getCommands() {
  if (!tiles.size) return {};
  const steps = Object.entries({ arrowleft: -1, arrowright: 1, arrowup: -columnCount, arrowdown: columnCount });
  return {
    ...trackCommands,
    ...Object.fromEntries(steps.map(([key, step]) => [key, () => moveCursor(cursor + step)])),
    ...Object.fromEntries(steps.map(([key, step]) => [`shift+${key}`, () => moveCursor(selectRange(cursor + step))])),
    n: () => moveCursor(getPageStart() + pageSize),
    p: () => moveCursor(getPageStart() - pageSize),
    space: () => {
      toggleSelection(keys[cursor]);
      showCursor();
    },
    escape: () => {
      selectedKeys.clear();
      showCursor();
    },
    "ctrl+a": extendSelection,
    m: mergeTracks,
    e: openFrame,
    enter: openFrame,
  };
}

export async function refresh() {
  const [currentTiles, lastSave] = [tiles, waitUntilSaved()];
  await lastSave;
  const [cards, options] = await Promise.all([loadCards(), getJson("tracks", { ...getQuery(), limit: 0 })]);
  showFilterOptions(options);
  if (currentTiles !== tiles || !tiles.size || lastSave !== waitUntilSaved()) return;
  for (const card of cards) if (tiles.has(card.key)) fillTile(tiles.get(card.key), card);
  showCursor();
}

export async function showChange({ tracks, is_frame }) {
  if (is_frame) return false;
  tracks.forEach((key) => correctedKeys.delete(key));
  const changedKeys = new Set(tracks);
  const index = keys.findIndex((key) => changedKeys.has(key));
  await (index >= 0 && changedKeys.isSubsetOf(new Set(keys)) ? loadPage(index) : loadList(tracks[0]));
  return changedKeys.has(keys[cursor]);
}

filterForm.oninput = () => loadList();
let resizeTimer = 0;
addEventListener("resize", () => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(() => tiles.size && !document.querySelector("dialog[open]") && loadPage(cursor), 200);
});
