// The address holds the whole view. Every control changes the address, and `show` follows it.
const form = document.querySelector(".filters");
const controls = all("input, select", form);
const datasets = all(".dataset");
const tabs = all(".tasks a");
const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const rowsOf = (root) => all("tr[data-key]", root);
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/\beps(ilon)?(?![a-z])/g, "ε");
let drawn;

function go(changes, replace = false) {
  const kept = Object.entries({ config: current().dataset.config, ...address(), ...changes }).filter(([, value]) => value);
  history[replace ? "replaceState" : "pushState"]({ typing: Boolean(changes.search) }, "", `#${new URLSearchParams(kept)}`);
  show();
}

function current() {
  return datasets.find((each) => each.dataset.config === address().config) ?? datasets[0];
}

function passes(row, { track, features, epsilon, search = "" }) {
  const { dataset } = row;
  return (!track || track === dataset.track) && (!features || features === dataset.features)
    && (!epsilon || dataset.epsilon.split(" ").includes(epsilon))
    && plain(search).split(/\s+/).every((word) => !word || plain(row.cells[1].textContent).includes(word));
}

// Rank the rows that pass the filters by one column, then order them. Sorting by name keeps the ranks by accuracy.
function rank(dataset, filters, { sort, order }) {
  const headings = all("[data-sort]", dataset);
  const named = (name) => headings.find((each) => each.dataset.sort === name);
  const sorted = named(sort) ?? named("accuracy");
  const byName = sorted === named("name");
  const ranked = byName ? named("accuracy") : sorted;
  const sign = ranked.matches(".epsilon, .bytes, .gap") ? 1 : -1;
  const reverse = order === "reverse";
  const near = JSON.parse(dataset.dataset.near)[ranked.dataset.sort];
  for (const heading of headings) heading.ariaSort = null;
  sorted.ariaSort = (byName || sign > 0) !== reverse ? "ascending" : "descending";
  dataset.querySelector(".by").textContent = ranked.textContent;
  dataset.querySelector(".paired").hidden = !near;

  const column = ranked.cellIndex;
  for (const cell of all(`.ranked:not(:nth-child(${column + 1}))`, dataset)) cell.classList.remove("ranked");
  for (const body of all(".ranking tbody", dataset)) {
    const rows = rowsOf(body).map((row) => ({ row, key: +row.dataset.key, value: +row.cells[column].dataset.value }));
    rows.sort((a, b) => isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || a.key - b.key);
    const rivals = rows.filter(({ row }) => passes(row, { ...filters, search: "" }));
    const close = new Set(near?.[rivals[0]?.key]);
    let place;
    rivals.forEach(({ row, key, value }, index) => {
      if (value !== rivals[index - 1]?.value) place = index + 1;
      row.cells[0].firstChild.data = isNaN(value) ? "–" : `${place}${close.has(key) ? " ≈" : ""}`;
      row.cells[column].classList.toggle("ranked", true);
      row.classList.toggle("leader", place === 1 && !isNaN(value));
    });
    const { compare } = new Intl.Collator("en", { numeric: true });
    if (byName) rows.sort((a, b) => compare(entries[a.key].name, entries[b.key].name));
    if (reverse) rows.reverse().sort((a, b) => isNaN(a.value) - isNaN(b.value));
    for (const { row } of rows) row.hidden = !passes(row, filters);
    body.hidden = rows.every(({ row }) => row.hidden);
    if (rowsOf(body).some((row, index) => row !== rows[index].row)) body.append(...rows.map(({ row }) => row));
  }
}

// Say which choices left nothing, and offer each single change that would bring entries back.
function explainEmpty(dataset, filters) {
  const chosen = controls.filter((control) => control.value);
  const words = (control) => `“${control.selectedOptions?.[0].text ?? control.value}”`;
  const offer = (text, where, changes) => {
    const count = rowsOf(where).filter((row) => passes(row, { ...filters, ...changes })).length;
    return count ? [action(`${text}: ${count} found`, () => go(changes))] : [];
  };
  const clash = filters.epsilon && filters.track && !filters.track.endsWith("-dp");
  byId("none").replaceChildren(
    make("p", {}, `No entry on ${dataset.dataset.config} matches ${chosen.map(words).join(" and ")}.`,
      clash ? " That track has no privacy guarantee, so it meets no budget." : ""),
    ...chosen.flatMap((control) => offer(`Without ${words(control)}`, dataset, { [control.name]: "" })),
    ...datasets.flatMap((other, index) => offer(`On ${tabs[index].text}`, other, { config: other.dataset.config })),
    action("Clear the filters", () => go(Object.fromEntries(controls.map(({ name }) => [name, ""])))),
  );
}

function showView(dataset, view) {
  for (const control of controls) {
    if (control.value !== (view[control.name] ?? "")) control.value = view[control.name] ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  const filters = Object.fromEntries(new FormData(form));
  const table = dataset.querySelector(".ranking");
  datasets.forEach((each, index) => {
    each.hidden = each !== dataset;
    tabs[index].ariaCurrent = each.hidden ? null : "page";
  });
  if (form.parentNode !== dataset) {
    table.before(form, byId("none"));
    const tab = tabs[datasets.indexOf(dataset)];
    tab.parentNode.scrollLeft = tab.offsetLeft - tab.parentNode.clientWidth / 3;
  }
  rank(dataset, filters, view);
  const shown = new Map(rowsOf(dataset).filter((row) => !row.hidden).map((row) => [row.dataset.key, row]));
  byId("count").textContent = `${shown.size} of ${rowsOf(dataset).length} shown`;
  table.hidden = !shown.size;
  byId("none").hidden = !table.hidden;
  if (table.hidden) explainEmpty(dataset, filters);
  for (const plot of all(".plot", dataset)) drawPlot(plot, shown);
}

function show() {
  const dataset = current();
  const { entry, ...view } = address();
  // Opening an entry leaves the rows in place, so that the focus can return to them.
  const wanted = JSON.stringify([document.body.clientWidth, { config: dataset.dataset.config, ...view }]);
  if (wanted !== drawn) showView(dataset, view);
  drawn = wanted;
  const opened = rowsOf(dataset).map(entryOf).find(({ name }) => name === entry);
  document.title = `${opened ? `${opened.name} · ` : ""}${dataset.dataset.config} · Leaderboard · rca_fab_bench`;
  if (opened) showEntry(opened);
  else byId("entry").close();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const [link, heading, opener] = ["a[href^='#']", "[data-sort]", "[data-open]"].map((each) => target.closest(each));
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    if (link.dataset.config) return go({ config: link.dataset.config });
    const section = byId(link.hash.slice(1));
    Object.assign(section, { tabIndex: -1 }).focus({ preventScroll: true });
    (section.matches(".ranking") ? form : section).scrollIntoView();
  } else if (heading) {
    go({ sort: heading.dataset.sort, order: heading.ariaSort && !address().order ? "reverse" : "" });
  } else if (opener) {
    go({ entry: entries[opener.dataset.open].name });
  } else if (target.matches("dialog")) {
    target.close();
  }
});
byId("entry").addEventListener("close", ({ target }) => !target.open && address().entry && go({ entry: "" }));
form.addEventListener("submit", (event) => event.preventDefault());
// A search is one step in the history, not one for each letter.
form.addEventListener("input", ({ target }) => go({ [target.name]: target.value }, target.name === "search" && history.state?.typing));
addEventListener("popstate", show);
addEventListener("resize", () => byId("entry").open || show());
for (const tab of tabs) tab.hash = new URLSearchParams({ config: tab.dataset.config });
form.hidden = false;
show();
