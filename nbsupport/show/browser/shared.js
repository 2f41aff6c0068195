// What the widgets' scripts share. It is put in front of each of them.

// Returns an element. Children that are strings stay text, whatever they hold.
function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function div(className, ...children) {
  return html("div", { className }, ...children);
}

const isEmpty = (trait) => Object.keys(trait).length === 0;

// Returns a PNG, in base64, of the widget as it stands. A browser draws HTML on a canvas only from inside an SVG.
async function snapshot(root, css) {
  const copy = root.cloneNode(true);
  const copiedControls = copy.querySelectorAll("input, option");
  root.querySelectorAll("input, option").forEach((control, place) => {
    copiedControls[place].setAttribute("value", control.value);
    for (const state of ["checked", "selected"]) copiedControls[place].toggleAttribute(state, Boolean(control[state]));
  });
  copy.style.fontFamily = getComputedStyle(root).fontFamily;
  const size = { width: root.offsetWidth, height: root.offsetHeight };
  const drawing = svg("svg", size, svg("foreignObject", size, html("style", {}, css), copy));
  const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(drawing))}` });
  await image.decode();
  const canvas = html("canvas", size);
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas.toDataURL().split(",")[1];
}

// Returns the widget's outer element, and the functions that ask the kernel for an action. Their promises are kept once
// it has answered. `ask` says so while the answer is late, since what is on the screen is then out of date.
function connect(model, el) {
  const problem = html("div", { className: "problem", role: "alert" });
  const lost = div("late lost", "The kernel does not answer. If it has been stopped or restarted, run the notebook again.");
  const root = div("nbsupport", div("late", "Waiting for the kernel…"), lost);
  const promised = new Map();
  let latest = null;
  let timer = null;

  // Once the widget rests, gives the kernel the picture that is saved with the notebook.
  function keepPicture() {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      if (!root.offsetWidth || root.classList.contains("waiting")) return;
      model.set("snapshot", await snapshot(root, model.get("_css")));
      model.save_changes();
    }, 500);
  }

  function askQuietly(action, args = [], buffers = []) {
    const id = Math.random();
    model.send({ id, action, arguments: args }, undefined, buffers);
    return new Promise((resolve) => promised.set(id, resolve));
  }

  async function ask(action, args = [], buffers = []) {
    root.classList.add("waiting");
    const request = askQuietly(action, args, buffers);
    latest = request;
    await request;
    if (request === latest) root.classList.remove("waiting");
    keepPicture();
  }

  // Calls `draw` now, and whenever one of the traits changes.
  function watch(traits, draw) {
    for (const trait of traits) model.on(`change:${trait}`, draw);
    draw();
  }

  model.on("msg:custom", ({ answered }) => {
    promised.get(answered)?.();
    promised.delete(answered);
  });
  watch(["problem"], () => (problem.textContent = model.get("problem")));
  // JupyterLab would take letters that are typed into a list as commands, and "dd" deletes the cell.
  root.addEventListener("focusin", ({ target }) => (target.dataset.lmSuppressShortcuts = true));
  root.addEventListener("change", keepPicture);
  new ResizeObserver(keepPicture).observe(root); // which includes its first appearance
  el.append(root);
  return { root, problem, ask, askQuietly, watch, keepPicture };
}

// Shows a label beside the pointer, on the side of it that has more room in the label's parent.
function showTip(tip, event, text) {
  const box = tip.parentElement.getBoundingClientRect();
  const x = event.clientX - box.left;
  const y = event.clientY - box.top;
  tip.textContent = text;
  tip.style.left = `${x}px`;
  tip.style.top = `${y}px`;
  tip.style.translate = `${(-100 * x) / box.width}% ${y > box.height / 2 ? "calc(-100% - 18px)" : "22px"}`;
}
