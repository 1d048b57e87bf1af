// One picture of the review page. Axes are 0 (to the left), 1 (to the back) and 2 (to the head).

const SVG = "http://www.w3.org/2000/svg";
const MARGIN_MM = 30;
const LEAST_VIEW_MM = 130;
const CROSSHAIR_GAP_MM = 6;
const WHEEL_STEP = 40;
export const viewer = document.getElementById("viewer");
export const find = (selector) => viewer.querySelector(selector);
export const toggles = [...document.querySelectorAll("[data-structure]")];
export const acrossAndDown = (axis) => [0, 1, 2].filter((other) => other !== axis);
const errors = new Map();

export async function ask(what) {
  const headers = { accept: "application/json" };
  const reply = await fetch(`/jobs/${viewer.dataset.job}/${what}`, { headers }).catch(() => {
    throw new Error("The node does not answer.");
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error, { cause: reply.status });
  return body;
}

// Each source's error is shown until that source reports none.
export function report(source, error) {
  if (error) errors.set(source, error);
  else errors.delete(source);
  const [first] = errors.values();
  find("#trouble").hidden = !first;
  find("#trouble span").textContent = `Not everything can be shown. ${first?.message}`;
  find("#trouble a").hidden = first?.cause !== 401;
  find(".panes").ariaBusy = "false";
}

function setAll(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function fusionLook() {
  if (find("#fusion").value === "blend") return { mask: "none", opacity: find("#blend").value / 100 };
  return { mask: "url(#checkerboard)", opacity: 1 };
}

function pathsOf(outlines, kind, current) {
  return Object.entries(outlines).flatMap(([name, d]) => {
    const toggle = toggles.find((each) => each.dataset.structure === name);
    const look = toggle ? { class: kind, stroke: toggle.dataset.colour } : { class: "guide" };
    const path = setAll(document.createElementNS(SVG, "path"), { d, "data-name": name, ...look });
    path.classList.toggle("current", name === current);
    return toggle?.checked === false ? [] : [path];
  });
}

// Its kind is "main" or "side" for the job's scan, "earlier" for the earlier one, or "fused" for both.
export class Pane {
  constructor(view, kind, axisOf) {
    Object.assign(this, { view, kind, axisOf, wheeled: 0 });
    this.element = find("template").content.firstElementChild.cloneNode(true);
    this.element.classList.add(kind);
    this.element.querySelector(".title").textContent = "Loading";
    this.svg = this.element.querySelector("svg");
    this.element.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    this.element.addEventListener("pointerdown", (event) => this.onPoint(event));
    this.element.addEventListener("pointermove", (event) => this.onPoint(event));
    find(".panes").append(this.element);
  }

  get isFused() {
    return this.kind === "fused" || this.view.layout === "fused";
  }

  get wanted() {
    const axis = this.axisOf();
    const { at, bare } = this.view;
    const window = find("#window").value;
    const [x, y, z] = at;
    if (this.kind === "earlier") return `earlier?${new URLSearchParams({ axis, x, y, z, window })}`;
    return `${this.isFused ? "fused" : "slice"}?${new URLSearchParams({ axis, index: at[axis], window, bare })}`;
  }

  // One request at a time, so that fast scrolling skips slices instead of queueing them.
  async refresh() {
    if (this.busy) return;
    this.busy = true;
    try {
      while (!this.element.hidden && (this.shown !== this.wanted || this.slice.unfinished)) {
        const wanted = this.wanted;
        const axis = this.axisOf();
        const { bare } = this.view;
        const slice = { shift: [0, 0, 0], framing: [0, 0, 0], outlines: {}, theirs: {}, bare, ...(await ask(wanted)) };
        const images = [slice.image, slice.pet, slice.warped].filter(Boolean);
        await Promise.all(images.map((src) => Object.assign(new Image(), { src }).decode()));
        Object.assign(this, { slice, axis, shown: wanted });
        this.draw();
      }
      report(this);
    } catch (error) {
      report(this, error);
      if (!this.slice) this.element.querySelector(".title").textContent = "It cannot be shown";
    }
    this.busy = false;
  }

  draw() {
    if (!this.slice) return;
    const { mm, image, pet, warped, reach = "", folds = "" } = this.slice;
    const [width, height] = acrossAndDown(this.axis).map((along) => mm[along]);
    const part = (selector) => this.svg.querySelector(selector);
    const layer = (href) => (href ? { href, width, height } : { width: 0, height: 0 });
    setAll(this.svg, { viewBox: find("#whole").checked ? `0 0 ${width} ${height}` : this.closeUp() });
    setAll(part(".scan"), layer(image));
    setAll(part(".pet"), layer(find("#pet").checked && pet));
    setAll(part(".warped"), { ...layer(warped), ...fusionLook() });
    setAll(part(".reach"), { d: reach });
    setAll(part(".fold"), { d: folds });
    setAll(part(".crosshair"), { d: find("#crosshair").checked ? this.crosshair(width, height) : "" });
    this.drawOutlines();
    this.label();
  }

  // A fusion is judged by its edges, which more than the chosen structure's outline would hide.
  drawOutlines() {
    const { outlines, theirs: clinicianOutlines } = this.slice;
    const { name } = this.view;
    if (Object.keys(clinicianOutlines).length) find("#key").hidden = false; // a set may come while the job is open
    const paths = [
      ...pathsOf(outlines, "by-node", name).reverse(), // organs above what is derived
      ...pathsOf(find("#clinician").checked ? clinicianOutlines : {}, "by-clinician", name),
    ];
    const [chosen, others] = [true, false].map((is) => paths.filter((path) => path.matches(".current") === is));
    this.svg.querySelector("g").replaceChildren(...(this.isFused ? [] : others), ...chosen);
  }

  label() {
    const { marks: sideLetters, title, bare } = this.slice;
    const isBeside = this.kind === "main" && this.view.layout === "beside";
    const caption = this.slice.caption ?? (isBeside ? "This scan" : "");
    const lacking = bare && this.kind !== "earlier" ? this.view.lacking : "";
    const named = this.kind === "main" ? this.view.name : "";
    for (const [kind, text] of Object.entries({ title, caption, lacking, named })) {
      this.element.querySelector(`.${kind}`).textContent = text;
    }
    this.element.ariaLabel = [caption, title, named, lacking].filter(Boolean).join(". ");
    this.element.querySelectorAll("b").forEach((label, side) => {
      label.textContent = sideLetters[side];
    });
  }

  // Where an index of the job's scan lies in this picture, in millimetres.
  placeOf(along, index, shift = this.slice.shift) {
    const mm = (index + 0.5) * this.view.scan.spacing[along] + shift[along];
    return along === 2 ? this.slice.mm[2] - mm : mm;
  }

  crosshair(width, height) {
    const [x, y] = acrossAndDown(this.axis).map((along) => this.placeOf(along, this.view.at[along]));
    const gap = CROSSHAIR_GAP_MM;
    return `M${x - gap} ${y}h${-width}M${x + gap} ${y}h${width}M${x} ${y - gap}v${-height}M${x} ${y + gap}v${height}`;
  }

  // The structures, and the crosshair if it has left them by more than the margin.
  closeUp() {
    const { scan, at } = this.view;
    const [across, down] = acrossAndDown(this.axis).map((along) => {
      const ends = scan.extent.map((end) => this.placeOf(along, end[along], this.slice.framing));
      const half = Math.max(Math.abs(ends[1] - ends[0]) / 2 + MARGIN_MM, LEAST_VIEW_MM / 2);
      const middle = (ends[0] + ends[1]) / 2;
      const cross = this.placeOf(along, at[along]);
      const start = Math.min(middle - half, cross);
      return [start, Math.max(middle + half, cross) - start];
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

  onPoint(event) {
    if (event.type === "pointerdown") this.toMillimetres = this.svg.getScreenCTM().inverse();
    if (event.buttons !== 1) this.toMillimetres = null; // it holds for one drag, though the view may widen
    if (!this.slice || !this.toMillimetres) return;
    const point = new DOMPoint(event.x, event.y).matrixTransform(this.toMillimetres);
    acrossAndDown(this.axis).forEach((along, order) => {
      const [zero, one] = [0, 1].map((index) => this.placeOf(along, index));
      this.view.moveTo(along, Math.round(([point.x, point.y][order] - zero) / (one - zero)));
    });
    this.view.update();
  }
}
