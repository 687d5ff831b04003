// Scripts for the pages of results, runs and comparisons. `all` comes from ui.js.
"use strict";

// Drawings: pointing at a mark, or moving to it, reads it out. The lineage also shows its edges.

function trace(dot) {
  const figure = dot.closest(".lineage");
  const dots = all("a.dot", figure);
  const place = String(dots.indexOf(dot));
  const edges = (child) => child.dataset.edges.split("|");
  const toChildren = dots.map((child) => edges(child)[child.dataset.parents.split(" ").indexOf(place)]);
  figure.querySelector(".pointed").setAttribute("d", [...edges(dot), ...toChildren].join(""));
}

function neighbour(dot, key) {
  const across = (one) => one.lastChild.getAttribute("cx");
  const columns = [...Map.groupBy(all("a.dot"), across).values()];
  const column = columns.findIndex((dots) => dots.includes(dot));
  const row = columns[column].indexOf(dot);
  const [right, down] =
    { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [];
  const dots = columns[column + right];
  return dots?.[Math.min(row + down, dots.length - 1)];
}

function point({ target }) {
  const mark = target.closest?.("a.dot, .column, .mark");
  if (!mark) return;
  mark.closest("figure").querySelector(".readout").textContent = mark.querySelector("title").textContent;
  if (mark.matches("a.dot")) trace(mark);
}
addEventListener("pointerover", point);
addEventListener("focusin", point);

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (!(target.matches("a.dot") && key.startsWith("Arrow"))) return;
  event.preventDefault();
  const next = neighbour(target, key);
  if (!next) return;
  all("a.dot[tabindex='0']").forEach((dot) => (dot.tabIndex = -1));
  next.tabIndex = 0;
  next.focus();
});

// Ticked versions are kept for each list, so that two on different pages can be compared.

const tickedForm = () => document.getElementById("ticked");
const ticksKey = () => `ticked ${location.pathname} ${tickedForm().dataset.scope}`;
const loadTicks = () => new Map(JSON.parse(sessionStorage.getItem(ticksKey())));

function saveTicks(ticks) {
  sessionStorage.setItem(ticksKey(), JSON.stringify([...ticks]));
  showTicks();
}

function showTicks() {
  const form = tickedForm();
  if (!form) return;
  const ticks = loadTicks();
  for (const box of all("input[name=pick]")) box.checked = ticks.has(box.value);
  form.querySelector("output").textContent = ticks.size ? `${ticks.size} ticked` : "";
  form.querySelector("[data-untick]").hidden = !ticks.size;
}
for (const event of ["DOMContentLoaded", "pageshow", "refreshed"]) addEventListener(event, showTicks);

addEventListener("change", ({ target }) => {
  if (!target.matches("input[name=pick]")) return;
  const ticks = loadTicks();
  if (target.checked) ticks.set(target.value, Number(target.dataset.place));
  else ticks.delete(target.value);
  saveTicks(ticks);
});

addEventListener("formdata", ({ target, formData }) => {
  if (target !== tickedForm()) return;
  const ticks = loadTicks();
  // A live list may have changed its order since a box was ticked.
  for (const box of all("input[name=pick]:checked")) ticks.set(box.value, Number(box.dataset.place));
  formData.delete("pick");
  for (const [id] of [...ticks].sort((a, b) => a[1] - b[1])) formData.append("pick", id);
}, true);

addEventListener("click", ({ target }) => {
  if (target.closest("[data-untick]")) saveTicks(new Map());
  // Paging or filtering a list far down a page comes back to that list.
  const link = target.closest("section[id] :is(.pager, .choices) a");
  if (link) link.hash = link.closest("section[id]").id;
});
