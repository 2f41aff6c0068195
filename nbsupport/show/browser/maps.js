// Draws t-SNE maps of the same dots side by side, and a card about the dot that is pointed at. See maps.py.

const REACH = 0.06; // how near the pointer must come to a dot, as a share of the map

function render({ model, el }) {
  const { root, problem, ask, watch } = connect(model, el);
  const { dots, panels, noun } = model.get("maps");
  const card = div("card");
  const finder = html("select", { ariaLabel: `find a ${noun}`, onchange: () => keep(Number(finder.value)) });
  const options = dots.map((dot, value) => html("option", { value }, dot.name));
  finder.append(...options.sort((first, second) => first.text.localeCompare(second.text)));
  let kept = model.get("card").dot ?? 0; // shown while the pointer is on no dot
  let shown = kept;
  let isAsking = false;

  // The pointer passes many dots, so only the last one is asked for once the kernel has answered.
  async function show(dot) {
    shown = dot;
    finder.value = dot;
    for (const { ring, points } of maps) ring.setAttribute("transform", `translate(${points[dot]})`);
    drawCard();
    if (isAsking || model.get("card").dot === dot) return;
    isAsking = true;
    await ask("describe", [dot]);
    isAsking = false;
    if (shown !== dot) show(shown);
  }

  function keep(dot) {
    kept = dot;
    show(dot);
  }

  function drawCard() {
    const { dot, lines, pictures } = model.get("card");
    card.replaceChildren(html("b", {}, dots[shown].name));
    if (dot !== shown) return;
    const images = pictures.map((src) => html("img", { src, alt: dots[shown].name }));
    card.append(div("columns", div("pictures", ...images), div("lines", ...lines.map((line) => div("", line)))));
  }

  function marker({ colour, is_open, is_ringed }, [x, y]) {
    const r = colour || dots.length < 200 ? 0.012 : 0.005;
    const shape = is_open
      ? svg("path", { d: `M0 ${-1.2 * r}L${r} ${0.7 * r}H${-r}Z`, fill: "none", stroke: colour })
      : svg("circle", { r, fill: colour ?? "darkgrey" });
    const ring = is_ringed ? svg("circle", { r: 0.028, fill: "none", stroke: "black" }) : "";
    return svg("g", { class: "dot", transform: `translate(${x} ${y})` }, shape, ring);
  }

  function drawMap({ title, points }) {
    const ring = svg("circle", { class: "ring", r: 0.024 });
    const markers = dots.map((dot, place) => marker(dot, points[place]));
    const onTop = markers.filter((_, place) => dots[place].colour);
    const map = svg("svg", { class: "dots", viewBox: "-0.05 -0.05 1.1 1.1" }, ...markers);
    map.append(...onTop, ring);
    const tip = div("tip");

    function nearest(event) {
      const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
      const distances = points.map(([x, y]) => Math.hypot(x - pointer.x, y - pointer.y));
      const least = Math.min(...distances);
      return least < REACH ? distances.indexOf(least) : null;
    }

    map.onpointermove = (event) => {
      const dot = nearest(event);
      showTip(tip, event, dots[dot]?.name ?? "");
      if ((dot ?? kept) !== shown) show(dot ?? kept);
    };
    map.onpointerleave = () => {
      tip.textContent = "";
      show(kept);
    };
    map.onclick = (event) => keep(nearest(event) ?? kept);
    return { ring, points, element: div("map", html("b", {}, title), div("stage", map, tip)) };
  }

  // An entry for each kind of marker.
  function legend() {
    const named = dots.filter((dot) => dot.legend).map(({ legend, colour, is_open }) => [legend, { colour, is_open }]);
    const entries = [...new Map(named.map((entry) => [JSON.stringify(entry), entry])).values()];
    if (named.length < dots.length) entries.push([`${named.length ? "another" : "a"} ${noun}`, {}]);
    if (dots.some((dot) => dot.is_ringed)) entries.push(["fixed by the mixture", { colour: "none", is_ringed: true }]);
    const symbol = (dot) => svg("svg", { viewBox: "-0.032 -0.032 0.064 0.064" }, marker(dot, [0, 0]));
    return div("legend", ...entries.map(([text, dot]) => div("group", symbol(dot), text)));
  }

  const maps = panels.map(drawMap);
  const help = html("span", { className: "note" }, `Point at a ${noun} to see it, and click to keep it.`);
  root.append(div("toolbar", finder, help), div("columns", ...maps.map(({ element }) => element)), legend(), problem, card);
  watch(["card"], drawCard);
  show(kept);
}

export default { render };
