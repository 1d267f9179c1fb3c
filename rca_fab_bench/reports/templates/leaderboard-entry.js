// An entry's details. The wording comes from Python, and is only ever written as text.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const entries = JSON.parse(byId("entries").textContent);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function action(text, onclick, className = "action") {
  return make("button", { className, onclick }, text);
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

function siteList({ title, sites: [names, sizes, accuracy] }) {
  const rows = names.map((name, index) => [name, sizes[index].toLocaleString("en"), accuracy[index]]);
  rows.sort((a, b) => a[2] - b[2]);
  const table = make("table", {}, ...tableParts([["Site, worst first", "Records", "Accuracy, %"], ...rows]));
  return make("details", {}, make("summary", {}, `${title}: accuracy at each of ${names.length}`), table);
}

function showEntry({ name, facts, scores, command, files, versions, curve = [], tests = [], tasks = [] }) {
  byId("entry-name").textContent = name;
  byId("facts").replaceChildren(...facts.flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)]));
  byId("scores").replaceChildren(...tableParts(scores));
  tasks.forEach((config, index) => {
    const cell = byId("scores").tBodies[0].rows[index].cells[0];
    cell.replaceChildren(action(cell.textContent, () => go({ config }), "opens"));
  });
  byId("curve").replaceChildren(...(curve.length ? [make("table", {}, ...tableParts(curve))] : []));
  byId("sites").replaceChildren(...tests.filter((test) => test.sites).map(siteList));
  byId("matrices").replaceChildren(...tests.map(matrix));
  byId("confusion").hidden = !tests.length;
  byId("command").textContent = command || "No command was recorded.";
  byId("command").nextSibling.hidden = !command;
  // The leading "./" keeps a link on this site, whatever an entry's file says.
  const link = (file) => make("a", { href: `./${file.split("/").map(encodeURIComponent).join("/")}` }, file);
  byId("source").replaceChildren(...Object.entries(files).flatMap(
    ([file, sha256]) => ["Source: ", link(file), ` (SHA-256 ${sha256})`, make("br", {})],
  ));
  byId("versions").textContent = versions;
  if (!byId("entry").open) byId("entry").showModal();
  byId("entry").scrollTop = 0;
}

for (const button of all(".copy")) {
  button.hidden = false;
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(button.previousSibling.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no navigator.clipboard.
      getSelection().selectAllChildren(button.previousSibling);
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    }
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  };
}
