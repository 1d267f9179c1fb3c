// The plots: their frontiers, and ways to reach every point. Python has placed the points.
const entryOf = (element) => entries[element.dataset.key];
const shownPoints = (plot) => all(".point:not([hidden])", plot).sort((a, b) => a.dataset.x - b.dataset.x || b.dataset.y - a.dataset.y);
const brief = (point) => entryOf(point).brief[point.closest(".plot").dataset.kind];
const described = (point) => make("span", {}, entryOf(point).name, make("small", {}, brief(point)));

function position(point) {
  const { e: x, f: y } = point.lastChild.transform.baseVal[0].matrix;
  return { x, y };
}

function draw(parent, tag, attributes) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

// The points that no other beats on both axes, from left to right. A cost is better low, and an accuracy high.
function frontier(points, costs) {
  const found = [];
  const bestFirst = costs ? points : [...points].sort((a, b) => b.dataset.x - a.dataset.x);
  for (const point of bestFirst) {
    const last = found.at(-1)?.dataset;
    const { x, y } = point.dataset;
    if (!last || +y > +last.y || (x === last.x && y === last.y)) found.push(point);
  }
  return costs ? found : found.reverse();
}

// As the list beside a plot counts: A to Z, then AA.
const letter = (index) => (index < 26 ? "" : letter(Math.floor(index / 26) - 1)) + String.fromCharCode(65 + (index % 26));

// A point gets its letter and name where they fit, and else its letter alone.
function label(layer, point, mark, taken) {
  const { x, y } = position(point);
  const { width: right } = layer.ownerSVGElement.viewBox.baseVal;
  const text = draw(layer, "text", {});
  const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
  for (const words of [`${mark}. ${entryOf(point).name}`, mark]) {
    text.textContent = words;
    const { width, height } = text.getBBox();
    for (const reach of [5, 10, 16]) {
      const [before, above, after] = [x - reach - width, y - reach - height, x + reach];
      const corners = [[before, y - height / 2], [x - width - 2, above], [x - width / 2, above], [x + 2, above], [after, y - height / 2], [x + 2, y + reach], [x - width - 2, y + reach]];
      const box = corners.map(([left, top]) => ({ x: left, y: top, width, height }))
        .find((each) => each.x > 43 && each.y > -4 && each.x + width < right && !taken.some((other) => overlap(each, other)));
      if (!box) continue;
      taken.push({ ...box, x: box.x - 3, width: width + 6 });
      text.setAttribute("x", box.x);
      text.setAttribute("y", box.y + 0.8 * height);
      const within = (value, low, size) => Math.min(Math.max(value, low), low + size);
      draw(layer, "path", { d: `M${x} ${y}L${within(x, box.x, width)} ${within(y, box.y, height)}`, opacity: 0.5 });
      return;
    }
  }
  text.remove();
}

// `shown` has the row of each entry that passes the filters, by key.
function drawPlot(plot, shown) {
  const { kind } = plot.dataset;
  const svg = plot.querySelector("svg");
  for (const old of all(".frontier, ol", plot)) old.remove();
  for (const point of all(".point", plot)) point.toggleAttribute("hidden", !shown.has(point.dataset.key));
  const points = shownPoints(plot);
  plot.hidden = !points.length;
  if (plot.hidden) return;
  points.forEach((point, index) => {
    point.tabIndex = index ? -1 : 0;
    if (point.role) return;
    point.firstChild.remove(); // its title, which the tip replaces
    Object.assign(point, { role: "button", ariaLabel: `${entryOf(point).name}, ${brief(point)}` });
  });
  const rivals = points.filter((point) => !shown.get(point.dataset.key).parentNode.firstElementChild.matches(".apart"));
  const series = kind === "epsilon" ? [...new Set(rivals.map((point) => point.parentNode))] : [svg];
  const taken = points.map(position).map(({ x, y }) => ({ x: x - 4, y: y - 4, width: 8, height: 8 }));
  const list = make("ol", { ariaLabel: "The frontier" });
  const labelled = series.flatMap((parent) => {
    const best = frontier(rivals.filter((point) => parent.contains(point)), kind !== "tests");
    const layer = draw(svg, "g", { class: `frontier ${parent.classList}`, "aria-hidden": true });
    best.map(position).forEach((to, index, places) => {
      const from = places[index - 1] ?? to;
      const [corner, level] = kind === "tests" ? [`V${to.y}H${to.x}`, to.y] : [`H${to.x}V${to.y}`, from.y];
      draw(layer, "path", { d: `M${from.x} ${from.y}${corner}` });
      taken.push({ x: from.x, y: level, width: to.x - from.x, height: 0 });
    });
    return best.map((point) => [layer, point]);
  });
  labelled.forEach(([layer, point], index) => {
    const { name } = entryOf(point);
    list.append(make("li", {}, action(name, () => go({ entry: name }), "opens"), " ", make("span", {}, brief(point))));
    label(layer, point, letter(index), taken);
  });
  plot.firstChild.append(list);
}

// The points under a pointer, nearest first: all whose markers it touches, or else the nearest within reach.
function pointsAt(svg, { clientX, clientY, pointerType }) {
  const screen = svg.getScreenCTM();
  const at = new DOMPoint(clientX, clientY).matrixTransform(screen.inverse());
  const distance = (point) => Math.hypot(position(point).x - at.x, position(point).y - at.y);
  const near = all(".point:not([hidden])", svg).filter((point) => distance(point) * screen.a < 24);
  near.sort((a, b) => distance(a) - distance(b));
  const radius = (point) => (pointerType === "touch" ? 14 : point.lastChild.getBoundingClientRect().width / 2 + 1);
  const touched = near.filter((point) => distance(point) * screen.a < radius(point));
  return touched.length ? touched : near.slice(0, 1);
}

// Name the points under the mouse, or else the one that the keyboard is on.
function showTip(pointed) {
  const points = pointed.length ? pointed : all(".point:focus-visible");
  const tip = byId("tip");
  for (const point of all(".picked")) point.classList.remove("picked");
  tip.hidden = !points.length;
  if (tip.hidden) return;
  for (const point of points) point.classList.add("picked");
  tip.replaceChildren(...points.slice(0, 5).map(described), points.length > 5 ? `and ${points.length - 5} more` : "");
  const { right, bottom } = points[0].lastChild.getBoundingClientRect();
  tip.style.left = `${Math.min(right + 8, document.body.clientWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${scrollY + Math.min(bottom + 8, innerHeight - tip.offsetHeight - 4)}px`;
}

function choose(points) {
  const open = (point) => {
    byId("choice").close();
    go({ entry: entryOf(point).name });
  };
  showTip([]);
  if (points.length < 2) return points.forEach(open);
  byId("choice-title").textContent = `${points.length} entries lie here`;
  byId("choice").lastElementChild.replaceChildren(...points.map((point) => action(described(point), () => open(point), "opens")));
  byId("choice").showModal();
}

for (const svg of all(".plot .chart > svg")) {
  svg.onpointermove = (event) => showTip(event.pointerType === "touch" ? [] : pointsAt(svg, event));
  svg.onpointerleave = () => showTip([]);
  // A screen reader clicks the point itself, with no pointer.
  svg.onclick = (event) => choose(event.detail ? pointsAt(svg, event) : [event.target.closest(".point")]);
  // A listener on the SVG itself would make it a tab stop.
  svg.parentNode.addEventListener("focusin", () => showTip([]));
  svg.parentNode.addEventListener("focusout", () => showTip([]));
  svg.onkeydown = (event) => {
    const points = shownPoints(svg);
    const index = points.indexOf(event.target);
    const moves = { ArrowRight: index + 1, ArrowDown: index + 1, ArrowLeft: index - 1, ArrowUp: index - 1, Home: 0, End: -1 };
    if (event.altKey || !(event.key in moves || event.key === "Enter" || event.key === " ")) return;
    event.preventDefault();
    if (!(event.key in moves)) return choose([event.target]);
    const next = points.at(moves[event.key] % points.length);
    for (const point of points) point.tabIndex = point === next ? 0 : -1;
    next.focus();
  };
}
