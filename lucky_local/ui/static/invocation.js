// An invocation's page: the keys of its review, and the place that a search result leads to.
"use strict";

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("#expected")) {
    target.form.requestSubmit(target.form.querySelector("button"));
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (target.matches("input, select, textarea")) return;
  const control = all("[data-shortcut]").find((each) => each.dataset.shortcut === key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("a, button")) return control.click();
  control.closest("details")?.setAttribute("open", "");
  control.focus();
});

// A reviewer gives many invocations the same score, and adds them to the same dataset.
addEventListener("submit", ({ target }) => {
  for (const field of all("[data-remember]", target)) sessionStorage[`review ${field.name}`] = field.value;
});

function highlightSearch(place, text) {
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  const texts = document.createTreeWalker(place, NodeFilter.SHOW_TEXT);
  const ranges = [];
  while (texts.nextNode()) {
    if (!texts.currentNode.parentElement.closest("pre")) continue;
    for (const match of texts.currentNode.data.matchAll(pattern)) {
      const range = new Range();
      range.setStart(texts.currentNode, match.index);
      range.setEnd(texts.currentNode, match.index + match[0].length);
      ranges.push(range);
    }
  }
  if (!ranges.length) return;
  CSS.highlights?.set("search", new Highlight(...ranges.slice(0, 1000)));
  const first = ranges[0].startContainer.parentElement;
  for (const fold of all("details", place)) if (fold.contains(first)) fold.open = true;
  scrollBy(0, ranges[0].getBoundingClientRect().top - innerHeight / 2);
}

addEventListener("load", () => {
  const place = document.getElementById("at");
  const text = new URLSearchParams(location.search).get("q")?.trim();
  if (place && text) highlightSearch(place, text);
});

addEventListener("DOMContentLoaded", () => {
  for (const field of all("[data-remember]")) field.value ||= sessionStorage[`review ${field.name}`] ?? "";
});
