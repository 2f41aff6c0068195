// Draws the explorer of latent objects. Every number comes from explorer.py.

const PIECE = 2 ** 20; // bytes of an upload in one message
const PAUSE = 400; // milliseconds after an action or a move of the pointer before measuring goes on
const OUTCOMES = {
  all: "every photo",
  wrong: "the mixture's answer is wrong",
  fixed: "the backbone is wrong, and the mixture right",
  broken: "the backbone is right, and the mixture wrong",
};

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const patchCount = (count) => (count === 1 ? "1 patch" : `${count} patches`);
const button = (text, onclick, properties = {}) => html("button", { onclick, ...properties }, text);

// Returns a field whose number is taken on Enter too. Inside a cell, JupyterLab cancels that key's usual effect.
function numberField(properties) {
  const field = html("input", { type: "number", ...properties });
  field.onkeydown = ({ key }) => {
    if (key !== "Enter") return;
    field.blur(); // which reports the change
    field.focus();
  };
  return field;
}

function effectText({ effect, measured }) {
  if (effect === null) return "…";
  return `${measured ? "" : "≈ "}${effect < 0 ? "−" : "+"}${Math.abs(effect).toFixed(3)}`;
}

// The lists of photos, the place in the chosen one, and the upload.
function toolbar({ model, ask, watch }) {
  const choices = model.get("choices");
  const listing = () => model.get("listing");
  const chooseList = (outcome) => ask("choose_list", [outcome, JSON.parse(among.value)]);
  const option = (choice) => html("option", { value: JSON.stringify(choice.among) }, choice.text);
  const among = html("select", { ariaLabel: "photos", onchange: () => chooseList(listing().outcome) });
  among.append(option({ among: [], text: "all classes" }));
  for (const [label, group] of [["The backbone's mistakes", choices.mistakes], ["One class", choices.classes]]) {
    if (group.length) among.append(html("optgroup", { label }, ...group.map(option)));
  }
  const outcomes = Object.entries(OUTCOMES).map(([name, title]) => button("", () => chooseList(name), { name, title }));

  const place = numberField({ min: 1, ariaLabel: "photo" });
  const goTo = (number) => {
    place.value = number < 1 ? place.max : number > Number(place.max) ? 1 : number; // the ends of a list meet
    ask("go_to", [place.value - 1]);
  };
  place.onchange = () => goTo(Math.min(Math.max(Math.round(place.value), 1), place.max));
  const total = html("span");
  const previous = button("◀", () => goTo(Number(place.value) - 1), { ariaLabel: "previous" });
  const next = button("▶", () => goTo(Number(place.value) + 1), { ariaLabel: "next" });
  const pager = div("group", previous, place, total, next);
  const back = button("", () => ask("go_to", [listing().place]));

  const picker = html("input", { type: "file", hidden: true });
  const upload = button("Upload a photo", () => picker.click(), { className: "upload" });
  picker.onchange = async () => {
    const [file] = picker.files;
    picker.value = ""; // so that the same file can be chosen again
    if (!file) return;
    upload.disabled = true;
    try {
      for (let start = 0; start < file.size && file.size <= choices.largest_upload; start += PIECE) {
        upload.textContent = `Uploading: ${Math.round((100 * start) / file.size)}%`;
        await ask("receive_piece", [start], [await file.slice(start, start + PIECE).arrayBuffer()]);
      }
    } finally {
      upload.disabled = false;
      upload.textContent = "Upload a photo";
      ask("open_upload", [file.name, file.size]); // which says what is wrong, if not all of it has arrived
    }
  };

  watch(["listing"], () => {
    const { counts, outcome, is_listed } = listing();
    among.value = JSON.stringify(listing().among);
    for (const each of outcomes) {
      each.textContent = `${each.name}: ${counts[each.name].toLocaleString("en")}`;
      each.disabled = counts[each.name] === 0;
      each.ariaPressed = each.name === outcome;
    }
    const count = counts[outcome];
    place.max = count;
    place.value = count && listing().place + 1;
    total.textContent = count ? `of ${count.toLocaleString("en")}` : "of 0 at this alpha";
    back.textContent = `Back to ${place.value} ${total.textContent}`;
    previous.disabled = place.disabled = next.disabled = count < 2;
    back.hidden = is_listed || count === 0;
    pager.hidden = !back.hidden;
  });
  return div("toolbar", among, div("group", ...outcomes), pager, back, upload, picker);
}

// Returns a path around the patches that belong to an object.
function outline(objects, number) {
  let path = "";
  const isOther = (x, y) => objects[y]?.[x] !== number;
  objects.forEach((row, y) =>
    row.forEach((_, x) => {
      if (isOther(x, y)) return;
      if (isOther(x, y - 1)) path += `M${x} ${y}h1`;
      if (isOther(x, y + 1)) path += `M${x} ${y + 1}h1`;
      if (isOther(x - 1, y)) path += `M${x} ${y}v1`;
      if (isOther(x + 1, y)) path += `M${x + 1} ${y}v1`;
    }),
  );
  return path;
}

// The photo with its patches, and under it the whole photo with the part that the model sees.
function photoPane({ model, watch, marks, mark, select, mute, isMuted }) {
  const map = svg("svg", { class: "patches" });
  const tip = div("tip");
  const paths = ["crosses", "edge", "selected", "pointed"].map((name) => svg("path", { class: name }));
  const [crosses, selectedEdge, selected, pointed] = paths;
  const whole = html("img", { alt: "the whole photo" });
  const frame = div("frame");
  const crop = div("note");
  const tint = html("input", { type: "checkbox", checked: true, onchange: drawTints });
  let patches = [];
  const effectOf = (number) => model.get("effects").rows?.find((row) => row.object === number);

  function patch(number, x, y) {
    const element = svg("rect", { x, y, width: 1, height: 1, "data-object": number });
    element.onclick = (event) => (event.shiftKey ? mute([number], !isMuted(number)) : select(number));
    element.onpointermove = (event) => {
      const row = effectOf(number);
      const about = row ? `: ${patchCount(row.patches)} here, ${effectText(row)}` : "";
      showTip(tip, event, `object ${number}${about}${isMuted(number) ? ", muted" : ""}`);
      mark({ pointed: number });
    };
    return { number, element, cross: `M${x} ${y}l1 1m0 -1l-1 1` };
  }

  function drawTints() {
    const rows = model.get("effects").rows ?? [];
    const tints = new Map(rows.map((row) => [row.object, row.tint]));
    map.classList.toggle("tinted", tint.checked);
    for (const { number, element } of patches) {
      const strength = tint.checked ? (tints.get(number) ?? 0) : 0;
      element.setAttribute("class", isMuted(number) ? "muted" : strength < 0 ? "against" : "for");
      element.style.fillOpacity = isMuted(number) ? 0.8 : Math.abs(strength);
    }
    crosses.setAttribute("d", patches.map(({ number, cross }) => (isMuted(number) ? cross : "")).join(""));
  }

  map.onpointerleave = () => {
    tip.textContent = "";
    mark({ pointed: null });
  };
  marks.addEventListener("change", () => {
    const objects = model.get("photo").objects ?? [];
    for (const path of [selectedEdge, selected]) path.setAttribute("d", outline(objects, marks.selected));
    pointed.setAttribute("d", outline(objects, marks.pointed));
  });
  watch(["photo"], () => {
    const photo = model.get("photo");
    tip.textContent = "";
    if (isEmpty(photo)) return;
    const side = photo.objects.length;
    patches = photo.objects.flatMap((row, y) => row.map((number, x) => patch(number, x, y)));
    const image = svg("image", { href: photo.image, width: side, height: side });
    map.setAttribute("viewBox", `0 0 ${side} ${side}`);
    map.replaceChildren(image, ...patches.map(({ element }) => element), ...paths);
    whole.src = photo.whole;
    frame.style.inset = `${50 * (1 - photo.seen[1])}% ${50 * (1 - photo.seen[0])}%`;
    crop.textContent = photo.crop;
  });
  watch(["photo", "effects", "answer"], drawTints);

  const key = [html("b", { className: "for" }, "for"), " and ", html("b", { className: "against" }, "against")];
  const help = div("note", "Click a patch to select; shift-click to mute.");
  const words = div("", html("label", {}, tint, " Tint what counts ", ...key), help, crop);
  return div("photo", div("stage", map, tip), div("under", div("whole", whole, frame), words));
}

// The leading classes, with their probabilities before and after muting, and alpha.
function answerPane({ model, ask, watch }) {
  const anyClass = html("select", { ariaLabel: "class to explain" });
  const options = model.get("choices").names.map((name, value) => html("option", { value }, name));
  options.sort((first, second) => first.text.localeCompare(second.text));
  anyClass.append(html("option", { value: "", hidden: true }, "Explain a class below, or any…"), ...options);
  anyClass.onchange = () => ask("explain_class", [Number(anyClass.value)]);
  const heads = [anyClass, "backbone", "branch", "mixture"].map((name) => html("th", {}, name));
  const body = html("tbody");
  const alpha = html("input", { type: "range", min: 0, max: 1, step: 0.01, ariaLabel: "alpha" });
  const alphaText = html("span", { className: "alpha" });
  alpha.oninput = () => (alphaText.textContent = `alpha ${Number(alpha.value).toFixed(2)}`);
  alpha.onchange = () => ask("set_alpha", [Number(alpha.value)]);
  const noSay = div("note", "At alpha 1 the branch has no say. Lower it to see what the branch would fix or break.");

  function probability(before, after) {
    const was = percent(before) === percent(after) ? "" : html("s", {}, percent(before));
    const cell = html("td", {}, was, percent(after));
    cell.style.setProperty("--share", percent(after));
    return cell;
  }

  function classRow({ label, name, is_true, is_explained, before, after }) {
    const pick = button(name, () => ask("explain_class", [label]), { title: name, ariaPressed: is_explained });
    const truth = is_true ? html("span", { className: "true" }, "true class") : "";
    const cells = before.map((share, column) => probability(share, after[column]));
    return html("tr", {}, html("td", {}, div("group", pick, truth)), ...cells);
  }

  watch(["answer"], () => {
    const { classes } = model.get("answer");
    if (classes) body.replaceChildren(...classes.map(classRow));
    const isChosen = classes?.some(({ label, is_explained }) => is_explained && String(label) === anyClass.value);
    if (!isChosen) anyClass.value = "";
  });
  watch(["listing"], () => {
    alpha.value = model.get("listing").alpha;
    alpha.oninput();
    noSay.hidden = model.get("listing").alpha < 1;
  });
  const ends = ["branch alone", "backbone alone"].map((text) => html("span", { className: "note" }, text));
  const table = html("table", { className: "classes" }, html("thead", {}, html("tr", {}, ...heads)), body);
  return div("", table, div("group slider", alphaText, ends[0], alpha, ends[1]), noSay);
}

// The photo's objects, with how much each counts for or against the explained class.
function effectsPane({ model, watch, marks, mark, select, mute, isMuted }) {
  const title = html("b");
  const progress = html("span", { className: "note measured" });
  const list = div("objects");
  const muting = html("span");
  const objectsWhere = (holds) => model.get("effects").rows.filter(holds).map((row) => row.object);
  const muteFor = button("all for", () => mute(objectsWhere((row) => row.effect > 0), true));
  const muteAgainst = button("all against", () => mute(objectsWhere((row) => row.effect < 0), true));
  const unmute = button("none", () => mute(model.get("answer").muted, false));
  const lines = new Map(); // kept while their photo is open, since one that is replaced would lose a click
  let sortedFor = null;

  function newLine({ object: number, patches }) {
    const bar = div("bar");
    const value = html("span", { className: "value" });
    const box = html("input", { type: "checkbox", checked: isMuted(number), ariaLabel: `mute object ${number}` });
    box.onchange = () => mute([number], box.checked);
    const size = html("span", { className: "note" }, `${patchCount(patches)} here`);
    const name = html("span", {}, `object ${number}`);
    const pick = html("button", { onclick: () => select(number) }, name, size, div("track", bar), value);
    const element = div("line", pick, html("label", {}, box, " mute"));
    element.dataset.object = number;
    element.onpointerenter = () => mark({ pointed: number });
    element.onpointerleave = () => mark({ pointed: null });
    list.append(element);
    return { element, bar, value, box };
  }

  // Moves the lines themselves, since Tab follows their order. The line with the focus stays put, or it would lose that.
  function sort(elements) {
    if (elements.every((element, rank) => element === list.children[rank])) return;
    const { scrollTop } = list;
    const focused = elements.findIndex((element) => element.contains(document.activeElement));
    list.prepend(...elements.slice(0, Math.max(focused, 0)));
    list.append(...elements.slice(focused + 1));
    list.scrollTop = scrollTop;
  }

  function draw() {
    const { name, rows, can_mute } = model.get("effects");
    if (!rows) {
      lines.clear();
      list.replaceChildren();
      title.textContent = progress.textContent = muting.textContent = "";
      sortedFor = null;
      return;
    }
    const strongest = Math.max(...rows.map((row) => Math.abs(row.effect)), 1e-9);
    const maySort = sortedFor !== name || !list.matches(":hover"); // nothing moves away from under the pointer
    for (const row of rows) {
      if (!lines.has(row.object)) lines.set(row.object, newLine(row));
      const { bar, value, box } = lines.get(row.object);
      bar.className = `bar ${row.effect < 0 ? "against" : "for"} ${row.measured ? "" : "estimate"}`;
      bar.style.width = `${(50 * Math.abs(row.effect)) / strongest}%`;
      value.textContent = effectText(row);
      box.disabled = !can_mute;
    }
    if (maySort) sort(rows.map((row) => lines.get(row.object).element));
    sortedFor = name;
    const measured = rows.filter((row) => row.measured).length;
    title.textContent = `What each object adds to the branch's log-odds of ${name}`;
    progress.textContent = `${measured} of ${rows.length} measured${measured < rows.length ? "; ≈ estimated" : ""}`;
    muting.textContent = model.get("answer").muting || "Mute an object to leave its patches out of the branch.";
    muteFor.disabled = muteAgainst.disabled = rows.some((row) => row.effect === null);
    unmute.disabled = !model.get("answer").muting;
    drawMarks();
  }

  function drawMarks() {
    for (const [number, { element }] of lines) {
      element.classList.toggle("selected", number === marks.selected);
      element.classList.toggle("pointed", number === marks.pointed);
    }
  }

  marks.addEventListener("change", drawMarks);
  marks.addEventListener("select", () => {
    const line = lines.get(marks.selected)?.element;
    if (line && !list.matches(":hover")) list.scrollTop = line.offsetTop - list.clientHeight / 2;
  });
  list.onpointerleave = draw;
  watch(["effects", "answer"], draw);
  watch(["answer", "problem"], () => lines.forEach(({ box }, number) => (box.checked = isMuted(number))));
  const heading = div("heading", progress, div("group", "Mute", muteFor, muteAgainst, unmute));
  return div("effects", title, heading, list, div("muting", muting));
}

// The selected object in all indexed photos: its gallery and its classes.
function objectPane({ model, ask, watch, select }) {
  const last = model.get("choices").objects - 1;
  const number = numberField({ min: 0, max: last, ariaLabel: "object number" });
  number.onchange = () => {
    if (number.value && number.validity.valid) return select(Number(number.value));
    if (number.value) ask("select", [Number(number.value)]); // which says what is wrong with it
    number.value = model.get("selection").object ?? "";
  };
  const text = html("span");
  const gallery = div("gallery");
  const classes = div("shares");

  function tile({ row, key, name, image }, object) {
    const picture = div("tile", html("img", { src: image, alt: key }), div("frame"));
    return html("button", { title: `Open ${key}`, onclick: () => ask("open_row", [row, object]) }, picture, div("", name));
  }

  function classShare({ name, share }) {
    const line = html("div", { title: name }, html("span", {}, name), percent(share));
    line.style.setProperty("--share", percent(share));
    return line;
  }

  watch(["selection", "photo"], () => {
    const selection = model.get("selection");
    const here = (model.get("photo").objects ?? []).flat().filter((each) => each === selection.object).length;
    number.value = selection.object ?? "";
    text.textContent = isEmpty(selection) ? "" : `In this photo: ${patchCount(here)}. ${selection.text}`;
    const tiles = (selection.gallery ?? []).map((each) => tile(each, selection.object));
    const help = div("note", "Its patches, from as many different photos as it has. Click one to open its photo.");
    gallery.replaceChildren(tiles.length ? help : "", ...tiles);
    const heading = selection.classes?.length ? div("note", "The classes of its patches") : "";
    classes.replaceChildren(heading, ...(selection.classes ?? []).map(classShare));
  });
  const label = html("label", {}, html("b", {}, "Object "), number);
  return div("object", div("group", label, text), div("columns", gallery, classes));
}

// Has the kernel replace the estimates by measurements, a few at a time, and returns the function that stops this.
// It pauses while the pointer moves, so that the click which follows finds the kernel free.
function measureWhileIdle({ model, root, askQuietly, watch, keepPicture }) {
  let timer = null;
  let isMeasuring = false;
  let isStopped = false;

  async function measure() {
    timer = null;
    const { rows, can_mute } = model.get("effects");
    if (isStopped || isMeasuring || !can_mute || model.get("problem") || rows.every((row) => row.measured)) return;
    if (root.classList.contains("waiting")) return pause();
    isMeasuring = true;
    await askQuietly("measure");
    isMeasuring = false;
    if (model.get("effects").rows?.every((row) => row.measured)) keepPicture();
    if (timer === null) measure();
  }

  function pause() {
    clearTimeout(timer);
    timer = setTimeout(measure, PAUSE);
  }

  root.onpointermove = root.onpointerdown = pause;
  watch(["answer", "selection", "problem"], pause);
  return () => (isStopped = true);
}

function render({ model, el }) {
  const { root, problem, ask, askQuietly, watch, keepPicture } = connect(model, el);

  // The objects that are selected and pointed at. The panes follow them without waiting for the kernel.
  const marks = Object.assign(new EventTarget(), { selected: null, pointed: null });
  const mark = (changes) => Object.assign(marks, changes).dispatchEvent(new Event("change"));

  function select(number) {
    mark({ selected: number });
    marks.dispatchEvent(new Event("select"));
    ask("select", [number]);
  }

  const isMuted = (number) => model.get("answer").muted?.includes(number) ?? false;
  const mute = (numbers, on) => ask("mute", [numbers, on]);
  const shared = { model, ask, watch, marks, mark, select, mute, isMuted };

  const name = div("name");
  const verdict = div("verdict");
  const warning = div("problem");
  const panes = div("columns", photoPane(shared), div("answer", answerPane(shared), effectsPane(shared)));
  const body = div("body", name, verdict, warning, panes, objectPane(shared));
  root.append(toolbar(shared), problem, body);

  watch(["selection", "photo", "problem"], () => mark({ selected: model.get("selection").object }));
  watch(["photo", "answer", "problem"], () => {
    const photo = model.get("photo");
    const answer = model.get("answer");
    body.classList.toggle("closed", isEmpty(photo));
    body.hidden = isEmpty(photo) && model.get("problem") !== "";
    name.textContent = photo.name ?? "";
    warning.textContent = photo.warning ?? "";
    verdict.textContent = answer.verdict ?? "";
    verdict.dataset.right = answer.is_right;
    if (answer.muting) name.append(html("b", {}, " with objects muted"));
  });

  return measureWhileIdle({ model, root, askQuietly, watch, keepPicture });
}

export default { render };
