// The review page's panes. Axes are 0 (to the left), 1 (to the back) and 2 (to the head).

const SVG = "http://www.w3.org/2000/svg";
const MARGIN_MM = 30;
const LEAST_VIEW_MM = 130;
const WHEEL_STEP = 40;
const viewer = document.getElementById("viewer");
const find = (selector) => viewer.querySelector(selector);
const toggles = [...document.querySelectorAll("[data-structure]")];
const acrossAndDown = (axis) => [0, 1, 2].filter((other) => other !== axis);

async function ask(what) {
  const headers = { accept: "application/json" };
  const reply = await fetch(`/jobs/${viewer.dataset.job}/${what}`, { headers }).catch(() => {
    throw new Error("The node does not answer.");
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}

function complain(error) {
  find("#trouble").textContent = `The picture cannot be shown. ${error.message}`;
  find("#trouble").hidden = false;
  find(".panes").ariaBusy = "false";
}

function setAll(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

class Pane {
  constructor(view, kind, axisOf) {
    Object.assign(this, { view, kind, axisOf, wheeled: 0 });
    this.element = find("template").content.firstElementChild.cloneNode(true);
    this.element.classList.add(kind);
    this.svg = this.element.querySelector("svg");
    this.element.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    this.element.addEventListener("click", (event) => this.onClick(event));
    find(".panes").append(this.element);
  }

  get wanted() {
    const axis = this.axisOf();
    const baseline = this.kind === "baseline";
    const asked = { axis, index: this.view.at[axis], window: find("#window").value, baseline };
    return new URLSearchParams(asked).toString();
  }

  // One request at a time, so that fast scrolling skips slices instead of queueing them.
  async refresh() {
    if (this.busy) return;
    this.busy = true;
    try {
      while (this.shown !== this.wanted) {
        const [wanted, axis] = [this.wanted, this.axisOf()];
        const slice = await ask(`slice?${wanted}`);
        const images = [slice.image, slice.pet].filter(Boolean);
        await Promise.all(images.map((src) => Object.assign(new Image(), { src }).decode()));
        Object.assign(this, { slice, axis, shown: wanted });
        find("#trouble").hidden = true;
        this.draw();
      }
    } catch (error) {
      complain(error);
    }
    this.busy = false;
  }

  draw() {
    if (!this.slice) return;
    const { mm, image, pet, outlines, marks, title } = this.slice;
    const [width, height] = acrossAndDown(this.axis).map((along) => mm[along]);
    const [scan, uptake] = this.svg.querySelectorAll("image");
    setAll(scan, { href: image, width, height });
    setAll(uptake, pet && find("#pet").checked ? { href: pet, width, height } : { width: 0, height: 0 });
    setAll(this.svg, { viewBox: find("#whole").checked ? `0 0 ${width} ${height}` : this.closeUp() });
    const paths = Object.entries(outlines).flatMap(([name, d]) => {
      const toggle = toggles.find((each) => each.dataset.structure === name);
      const look = toggle ? { stroke: toggle.dataset.colour } : { class: "guide" };
      const path = setAll(document.createElementNS(SVG, "path"), { d, "data-name": name, ...look });
      return toggle?.checked === false ? [] : [path];
    });
    this.svg.querySelector("g").replaceChildren(...paths.reverse()); // organs above what is derived
    const caption = this.kind === "baseline" ? `Baseline · ${title}` : title;
    this.element.querySelector(".title").textContent = this.element.ariaLabel = caption;
    this.element.querySelectorAll("b").forEach((mark, side) => (mark.textContent = marks[side]));
  }

  closeUp() {
    const { extent, spacing } = this.view.scan;
    const [across, down] = acrossAndDown(this.axis).map((along) => {
      const [low, high] = [extent[0][along], extent[1][along] + 1].map((i) => i * spacing[along]);
      const size = Math.max(high - low + 2 * MARGIN_MM, LEAST_VIEW_MM);
      const middle = (low + high) / 2 + this.slice.shift[along];
      return [(along === 2 ? this.slice.mm[2] - middle : middle) - size / 2, size];
    });
    return `${across[0]} ${down[0]} ${across[1]} ${down[1]}`;
  }

  onWheel(event) {
    if (event.ctrlKey) return;
    event.preventDefault();
    this.wheeled += event.deltaMode ? WHEEL_STEP * event.deltaY : event.deltaY;
    if (Math.abs(this.wheeled) < WHEEL_STEP) return;
    this.view.scroll(this.axisOf(), -Math.sign(this.wheeled));
    this.wheeled = 0;
  }

  onClick(event) {
    if (!this.slice) return;
    const point = new DOMPoint(event.x, event.y).matrixTransform(this.svg.getScreenCTM().inverse());
    acrossAndDown(this.axis).forEach((along, order) => {
      const seen = [point.x, point.y][order];
      const mm = (along === 2 ? this.slice.mm[2] - seen : seen) - this.slice.shift[along];
      this.view.moveTo(along, Math.floor(mm / this.view.scan.spacing[along]));
    });
    this.view.update();
  }
}

class View {
  constructor(scan) {
    Object.assign(this, { scan, axis: 2, visited: 0, at: [...Object.values(scan.centres)[0]] });
    find("#window").append(...scan.windows.map((name) => new Option(name)));
    find("#pet").parentElement.hidden = !scan.pet;
    find("#pet + span").textContent = `PET, SUVbw 0 to ${scan.pet}`;
    find(".panes").classList.toggle("paired", scan.baseline);
    find(".panes").ariaBusy = "false";
    this.panes = [
      new Pane(this, "main", () => this.axis),
      ...(scan.baseline ? [new Pane(this, "baseline", () => this.axis)] : []),
      ...[1, 0].map((which) => new Pane(this, "side", () => acrossAndDown(this.axis)[which])),
    ];
    for (const button of viewer.querySelectorAll("[data-axis]")) {
      button.addEventListener("click", () => this.turnTo(Number(button.dataset.axis)));
    }
    find("#position").addEventListener("input", ({ target }) => this.moveTo(this.axis, +target.value));
    document.addEventListener("input", () => this.update());
    document.addEventListener("keydown", (event) => this.onKey(event));
    this.update();
  }

  update() {
    for (const button of viewer.querySelectorAll("[data-axis]")) {
      button.ariaPressed = Number(button.dataset.axis) === this.axis;
    }
    Object.assign(find("#position"), { max: this.scan.size[this.axis] - 1, value: this.at[this.axis] });
    for (const pane of this.panes) {
      pane.draw();
      pane.refresh();
    }
  }

  moveTo(axis, index) {
    this.at[axis] = Math.min(Math.max(index, 0), this.scan.size[axis] - 1);
  }

  scroll(axis, steps) {
    this.moveTo(axis, this.at[axis] + steps);
    this.update();
  }

  turnTo(axis) {
    this.axis = axis;
    this.update();
  }

  onKey(event) {
    const isTyping = event.target.matches("select, input:not([type=checkbox])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const axis = this.panes.find((pane) => pane.element === event.target)?.axisOf() ?? this.axis;
    const [windows, centres] = [find("#window"), Object.values(this.scan.centres)];
    const action = {
      arrowup: () => this.scroll(axis, 1),
      arrowdown: () => this.scroll(axis, -1),
      pageup: () => this.scroll(axis, 5),
      pagedown: () => this.scroll(axis, -5),
      a: () => this.turnTo(2),
      c: () => this.turnTo(1),
      s: () => this.turnTo(0),
      w: () => (windows.selectedIndex = (windows.selectedIndex + 1) % windows.length),
      z: () => find("#whole").click(),
      n: () => (this.at = [...centres[++this.visited % centres.length]]),
      ...Object.fromEntries(toggles.map((toggle, index) => [index + 1, () => toggle.click()])),
    }[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
    this.update();
  }
}

ask("scan").then((scan) => new View(scan), complain);
