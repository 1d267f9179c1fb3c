"use strict";
// Ranks and wording come from Python. This only hides, reorders and shows them, and writes text as text.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const entries = JSON.parse(byId("entries").textContent);
const form = document.querySelector(".filters");
const dialog = document.querySelector("dialog");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function applyFilters() {
  const { config, track, features, epsilon, search } = Object.fromEntries(new FormData(form));
  const allows = (choice, value) => !choice || choice === value;
  const words = search.trim().toLowerCase();
  const shown = new Set();
  for (const dataset of all(".dataset")) {
    dataset.hidden = dataset.dataset.config !== config;
    if (dataset.hidden) continue;
    for (const section of all(".track", dataset)) {
      for (const group of all("tbody", section)) {
        const wanted = allows(track, section.dataset.track) && allows(features, group.dataset.features)
          && allows(epsilon, group.dataset.budget);
        const rows = all("[data-key]", group);
        for (const row of rows) {
          const repeat = !epsilon && "repeat" in row.dataset;
          row.hidden = !wanted || repeat || !entries[row.dataset.key].name.toLowerCase().includes(words);
          if (!row.hidden) shown.add(row.dataset.key);
        }
        group.hidden = rows.every((row) => row.hidden);
        for (const note of all(".group span", group)) note.hidden = Boolean(epsilon);
      }
      section.hidden = all("tbody", section).every((group) => group.hidden);
    }
    const points = all(".point", dataset);
    for (const point of points) point.toggleAttribute("hidden", !shown.has(point.dataset.key));
    const total = new Set(all("tr[data-key]", dataset).map((row) => row.dataset.key)).size;
    byId("count").textContent = `${shown.size} of ${total} shown`;
  }
  byId("none").hidden = shown.size > 0;
}

// The address holds the filters, so that a view can be linked to.
function readAddress() {
  const choices = new URLSearchParams(location.hash.slice(1));
  for (const control of all("select, input", form)) {
    control.value = choices.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  applyFilters();
}

function sortBy(heading) {
  const table = heading.closest("table");
  const order = heading.getAttribute("aria-sort");
  const ascending = order ? order === "descending" : !heading.matches(".accuracy, .other, .f1, .random");
  for (const other of all("[aria-sort]", table)) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const numeric = !heading.matches(".name, .server");
  const cell = (row) => row.cells[heading.cellIndex];
  const value = (row) => (numeric ? cell(row).dataset.value : cell(row).textContent);
  const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const missing = (row) => value(row) === undefined;
  for (const group of table.tBodies) {
    const rows = all("[data-key]", group);
    rows.sort((a, b) => missing(a) - missing(b) || (ascending ? 1 : -1) * compare(value(a), value(b)));
    group.append(...rows);
  }
}

function tableParts([header, ...rows]) {
  return [
    make("thead", {}, make("tr", {}, ...header.map((text) => make("th", { scope: "col" }, text)))),
    make("tbody", {}, ...rows.map(([first, ...rest]) => make(
      "tr", { className: first.startsWith(" ") ? "interval" : "" }, make("th", { scope: "row" }, first),
      ...rest.map((cell) => (cell instanceof Node ? cell : make("td", {}, cell))),
    ))),
  ];
}

function matrix({ title, labels, confusion, recall }) {
  const rows = confusion.map((counts, index) => {
    const total = counts.reduce((a, b) => a + b) || 1;
    const cells = counts.map((count, column) => make("td", {
      className: "cell", style: `--share: ${count / total}`, title: `${count} predicted as ${labels[column]}`,
    }, count ? Math.round((100 * count) / total) : ""));
    return [`${index} ${labels[index].replaceAll("_", " ")}`, ...cells, recall[index]];
  });
  const parts = tableParts([["True class", ...labels.keys(), "Recall"], ...rows]);
  return make("table", { className: "matrix" }, make("caption", {}, title), ...parts);
}

function showEntry({ name, facts, scores, curve, matrices, command, files, versions }) {
  byId("entry-name").textContent = name;
  byId("facts").replaceChildren(...facts.flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)]));
  byId("scores").replaceChildren(...tableParts(scores));
  byId("curve").replaceChildren(...(curve.length ? [make("table", {}, ...tableParts(curve))] : []));
  byId("matrices").replaceChildren(...matrices.map(matrix));
  byId("command").textContent = command || "None was recorded.";
  // The leading "./" keeps a link on this site, whatever an entry's file says.
  const link = (file) => make("a", { href: `./${file.split("/").map(encodeURIComponent).join("/")}` }, file);
  byId("source").replaceChildren(...Object.entries(files).flatMap(
    ([file, sha256]) => ["Source: ", link(file), ` (SHA-256 ${sha256})`, make("br", {})],
  ));
  byId("versions").textContent = versions;
  dialog.showModal();
  dialog.scrollTop = 0;
}

document.addEventListener("click", ({ target }) => {
  const heading = target.closest(".track thead th");
  const opener = target.closest(".point, tbody .name");
  if (heading) sortBy(heading);
  else if (opener) showEntry(entries[opener.closest("[data-key]").dataset.key]);
  else if (target === dialog) dialog.close();
});
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  applyFilters();
  history.replaceState(null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
});
addEventListener("hashchange", readAddress);
form.hidden = false;
readAddress();
