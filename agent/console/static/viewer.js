// The review page's viewer: where it stands in the scan, and the controls that move it.

import { Pane, acrossAndDown, ask, find, report, toggles, viewer } from "./pane.js";

const inWords = new Intl.ListFormat("en-GB");

class View {
  constructor(scan) {
    // In the order of the page's list, which has the doubtful structures first.
    const names = toggles.map((each) => each.dataset.structure).filter((name) => scan.centres[name]);
    const centres = names.map((name) => ({ name, at: scan.centres[name] }));
    const { name, at } = centres.find((each) => each.name === viewer.dataset.first) ?? centres[0];
    Object.assign(this, { scan, centres, gaps: [], folds: [], fold: -1, axis: 2, at: [...at], name });
    this.bare = scan.overlays.length > 0;
    this.lacking = `Still loading ${inWords.format(scan.overlays)}`;
    find("#window").append(...scan.windows.map((name) => new Option(name)));
    find("#pet").parentElement.hidden = !scan.pet;
    find("#pet + span").textContent = `PET, SUVbw 0 to ${scan.pet}`;
    find("#key").hidden = !scan.reviewed;
    find("#comparing").hidden = find("#earlier-key").hidden = !scan.earlier;
    if (!scan.fusion) find("#layout [value=fused]").remove();
    const kinds = ["main", scan.earlier && "earlier", scan.fusion && "fused"].filter(Boolean);
    this.panes = kinds.map((kind) => new Pane(this, kind, () => this.axis));
    for (const which of [1, 0]) this.panes.push(new Pane(this, "side", () => acrossAndDown(this.axis)[which]));
    this.arrange();
    report(this);
  }

  get layout() {
    return this.scan.earlier ? find("#layout").value : "alone";
  }

  // The first picture goes ahead of all that takes longer.
  async open() {
    await this.panes[0].refresh();
    for (const button of viewer.querySelectorAll("[data-axis]")) {
      button.addEventListener("click", () => this.turnTo(Number(button.dataset.axis)));
    }
    find("#position").addEventListener("input", ({ target }) => this.moveTo(this.axis, +target.value));
    find("#folds").addEventListener("click", () => this.goToNextFold());
    document.addEventListener("input", (event) => this.onInput(event));
    document.addEventListener("keydown", (event) => this.onKey(event));
    window.addEventListener("focus", () => this.update()); // as after signing in elsewhere
    this.link("centre", this.centres, "Go to it");
    this.update();
    if (this.bare) await this.addOverlays();
  }

  // If they fail, the scan can still be read, and each picture says what it lacks.
  async addOverlays() {
    const start = String(this.at);
    try {
      ({ gaps: this.gaps, folds: this.folds } = await ask("overlays"));
      this.bare = false;
    } catch (error) {
      this.lacking = `Shown without ${inWords.format(this.scan.overlays)}`;
      throw error;
    } finally {
      this.update();
    }
    this.link("differs", this.gaps, "Go to where they differ most");
    if (this.gaps.length && String(this.at) === start) this.goTo(this.gaps[0]);
  }

  link(kind, places, title) {
    for (const anchor of document.querySelectorAll(`[data-${kind}]`)) {
      const place = places.find(({ name }) => name === anchor.dataset[kind]);
      const onclick = (event) => {
        event.preventDefault();
        this.goTo(place);
      };
      if (place) Object.assign(anchor, { href: "#viewer", title, onclick });
    }
  }

  update() {
    for (const button of viewer.querySelectorAll("[data-axis]")) {
      button.ariaPressed = Number(button.dataset.axis) === this.axis;
    }
    Object.assign(find("#position"), { max: this.scan.size[this.axis] - 1, value: this.at[this.axis] });
    for (const each of toggles) each.closest("tr").ariaCurrent = each.dataset.structure === this.name || null;
    this.arrange();
    for (const pane of this.panes) {
      pane.draw();
      pane.refresh();
    }
  }

  // The panes and controls that go with the chosen way of showing the earlier scan.
  arrange() {
    const { layout, folds } = this;
    for (const pane of this.panes) {
      pane.element.hidden = ["earlier", "fused"].includes(pane.kind) && layout !== "beside";
    }
    find(".panes").dataset.abreast = layout === "beside" ? this.panes.length - 2 : 1;
    find("#fusing").hidden = !this.scan.fusion || layout === "alone";
    find("#blend").hidden = find("#fusion").value !== "blend";
    find("#squares").hidden = !find("#blend").hidden;
    find("#two-squares").setAttribute("patternTransform", `scale(${find("#squares").value})`);
    find("#folds").hidden = !folds.length;
    const next = `fold ${((this.fold + 1) % folds.length) + 1} of ${folds.length}`;
    find("#folds span").textContent = `Go to ${folds.length === 1 ? "the fold" : next}`;
  }

  moveTo(axis, index) {
    this.at[axis] = Math.min(Math.max(index, 0), this.scan.size[axis] - 1);
  }

  goTo({ name, at }) {
    at.forEach((index, axis) => this.moveTo(axis, index));
    const toggle = toggles.find((each) => each.dataset.structure === name);
    if (toggle) {
      this.name = name;
      toggle.checked = true;
      toggle.closest("tr").scrollIntoView({ block: "nearest" });
    }
    this.update();
  }

  goToNext(places, step) {
    const here = places.findIndex(({ name }) => name === this.name);
    const next = places.at((here + step) % places.length);
    if (next) this.goTo(next);
  }

  goToNextFold() {
    if (!this.folds.length) return;
    this.fold = (this.fold + 1) % this.folds.length;
    this.goTo(this.folds[this.fold]);
  }

  scroll(axis, steps) {
    this.moveTo(axis, this.at[axis] + steps);
    this.update();
  }

  turnTo(axis) {
    this.axis = axis;
    this.update();
  }

  onInput({ target }) {
    if (target.matches("[data-group]")) {
      for (const each of target.closest("tbody").querySelectorAll("[data-structure]")) each.checked = target.checked;
    }
    this.update();
  }

  // The keys are the viewer's whichever control was used last, unless text is being typed.
  onKey(event) {
    if (event.target.type === "text" || event.ctrlKey || event.metaKey || event.altKey) return;
    const axis = this.panes.find((pane) => pane.element === event.target)?.axisOf() ?? this.axis;
    const step = event.shiftKey ? -1 : 1;
    const chooseNext = (select) => (select.selectedIndex = (select.selectedIndex + 1) % select.length);
    const action = {
      arrowup: () => this.scroll(axis, 1),
      arrowdown: () => this.scroll(axis, -1),
      pageup: () => this.scroll(axis, 5),
      pagedown: () => this.scroll(axis, -5),
      a: () => this.turnTo(2),
      c: () => this.turnTo(1),
      s: () => this.turnTo(0),
      w: () => chooseNext(find("#window")),
      e: () => chooseNext(find("#layout")),
      f: () => this.goToNextFold(),
      z: () => find("#whole").click(),
      x: () => find("#crosshair").click(),
      n: () => this.goToNext(this.centres, step),
      d: () => this.goToNext(this.gaps, step),
      ...Object.fromEntries(toggles.map((toggle, index) => [index + 1, () => toggle.click()])),
    }[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
    this.update();
  }
}

ask("scan")
  .then((scan) => new View(scan).open())
  .catch((error) => report(viewer, error));
