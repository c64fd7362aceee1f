// The panel beside the track list, which describes the track under the cursor.

import { getJson } from "../api.js";
import { createElement, createKeyButton, createTaxonName, getElement, setChildren } from "../dom.js";
import { formatPercent } from "../format.js";
import { createCorrectionBadge, createDelayedImage, createPredictionList, describeTrack } from "../track_panel.js";

const panel = getElement("track-detail");
let current = null;

export const getPredictions = () => current?.predictions ?? [];

export async function showDetail(card) {
  if (card && current?.key === card.key) return panel.firstChild.replaceWith(createHeading(card));
  const detail = (current = card && { key: card.key });
  if (!card) return panel.replaceChildren();
  const [isMoving, predictionList] = [card.end_s > card.start_s, createElement("div")];
  setChildren(
    panel,
    createHeading(card),
    createDelayedImage(card, isMoving ? "motion" : "crop"),
    isMoving && createDelayedImage(card, "crops"),
    predictionList,
    createKeyButton("button", "e", "Edit its frame"),
  );
  detail.predictions = (await getJson(`tracks/${card.key}`)).predictions;
  predictionList.append(createPredictionList(detail.predictions));
}

function createHeading(card) {
  return createElement(
    "div",
    {},
    createElement("h2", {}, createTaxonName(card), createCorrectionBadge(card)),
    createElement("p.muted", {}, card.deployment),
    createElement("p.muted", {}, describeTrack(card)),
    createElement("p.notice", {}, describeConcern(card)),
  );
}

function describeConcern({ correction, excluded, concern, max_n, max_n_taxon, reason, label, taxon, score, is_few_shot }) {
  if (excluded) return `Not counted: ${excluded}${is_few_shot ? ", because it is like rejected tracks" : ""}.`;
  let withheld = reason && label && !correction ? `Not named as ${label}: ${reason}.` : "";
  if (is_few_shot) {
    withheld = label === taxon ? `Not verified: it was named because it is like the verified examples (${formatPercent(score)}).` : `Of the verified taxa it is most like ${label} (${formatPercent(score)}), but not enough to be named so.`;
  }
  const descriptions = {
    maxn: `Part of the MaxN of ${max_n} for ${max_n_taxon}.`,
    rare: "Few tracks in the survey have this name.",
    uncertain: withheld || correction ? "" : `The score for ${label} is low.`,
  };
  return [descriptions[concern], withheld].filter(Boolean).join(" ");
}
