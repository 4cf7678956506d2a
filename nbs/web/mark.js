// The marking widget's panel. It keeps no marks: it sends each request to tools/widget.ipynb, and shows the answer.

class Panel {
  constructor(root, viewer, send) {
    Object.assign(this, { viewer, send, state: null, review: null, heldOut: {}, chosen: null, ring: null, visited: 0 });
    [this.hint, this.status, this.basis] = [0, 1, 2].map(() => part("pp-note"));
    [this.list, this.suspects, this.problem] = [part(""), part(""), part("pp-problem")];
    this.hint.style.minHeight = "4.2em"; // so that the classes stay where they are
    this.status.role = "status";
    this.problem.role = "alert";
    this.name = element("input", { type: "text", placeholder: "New class", title: "Name", required: true });
    this.code = element("input", { type: "number", placeholder: "code", title: "Code, if not the usual one" });
    this.code.style.width = "66px";
    const onsubmit = (event) => {
      event.preventDefault();
      this.ask("add_class", { name: this.name.value, code: this.code.value ? Number(this.code.value) : null });
      this.name.value = this.code.value = "";
    };
    this.undo = button("Undo", "Take back the last change (Ctrl+Z)", () => this.ask("undo"));
    this.next = button("Where next?", "Go to the place where a click would help most (N)", () => this.goToDoubt());
    this.save = button("Save scan and model", "Label every point, and write both", () => this.ask("save"));
    this.next.className = "pp-wide";
    this.save.className = "pp-main";
    const enlarge = () => (document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen());
    viewer.node.firstChild.append(button("Full screen", "Fill the screen, or leave it", enlarge));
    this.node = part(
      "pp-panel",
      part("pp-title", viewer.scene.title),
      this.hint,
      this.list,
      element("form", { className: "pp-row", onsubmit }, this.name, this.code, element("button", {}, "Add")),
      part("pp-row", this.undo, this.next),
      this.suspects,
      this.problem,
      part("pp-foot", this.basis, this.save, this.status),
    );
    viewer.onpick = (row) => this.mark(row);
    root.dataset.lmSuppressShortcuts = true; // or JupyterLab takes the keys for its own
    root.onkeydown = (event) => this.press(event);
  }

  ask(action, values = {}) {
    clearTimeout(this.resting);
    this.interrupted = true;
    this.problem.textContent = "";
    this.status.textContent = action === "save" ? "Labelling every point and saving…" : "Working…";
    this.send({ action, ...values });
  }

  mark(row) {
    if (this.chosen === null) this.problem.textContent = "Add a class or choose one, and then click its points.";
    else this.ask("mark", { row, code: this.chosen });
  }

  press(event) {
    event.stopPropagation();
    if (event.target.matches("input[type=text], input[type=number]")) return;
    const numbered = this.state.classes.filter((each) => each.markable)[event.key - 1];
    if (event.ctrlKey || event.metaKey) {
      if (event.key !== "z") return;
      this.undo.click();
    } else if (event.key === "n") this.next.click();
    else if (numbered) this.choose(numbered.code);
    else return;
    event.preventDefault();
  }

  choose(code) {
    this.chosen = code;
    this.show();
    this.viewer.stage.focus({ preventScroll: true });
  }

  goToDoubt() {
    const { doubts } = this.review;
    this.ring = doubts[this.visited++ % doubts.length];
    this.viewer.goTo(this.viewer.place(this.ring));
    this.show();
  }

  receive(message, arrays) {
    if (message.kind === "labels") {
      this.viewer.closeSlice();
      const wasLabelled = this.state?.can_save ?? true; // a scan without labels is easier to read by its heights
      if (message.can_save !== wasLabelled) this.viewer.colourBy(message.can_save ? "class" : "height");
      const known = this.state?.classes.map((each) => each.code);
      const markable = message.classes.filter((each) => each.markable).map((each) => each.code);
      const added = known && markable.find((code) => !known.includes(code));
      this.chosen = added ?? (markable.includes(this.chosen) ? this.chosen : null);
      Object.assign(this, { state: message, review: null, ring: null, visited: 0, interrupted: false });
      this.viewer.setClasses(message.classes, arrays.index);
      this.status.textContent = message.status;
      clearTimeout(this.resting);
      this.resting = setTimeout(() => this.send({ action: "review" }), 250); // a quick next click goes first
    } else if (message.kind === "review") {
      Object.assign(this, { review: message, heldOut: message.held_out });
      this.viewer.setValues("confidence", arrays.confidence);
    } else {
      this.status.textContent = message.status ?? "";
      this.problem.textContent = message.problem ?? "";
      if (!this.review && this.interrupted) this.send({ action: "review" });
      this.interrupted = false;
    }
    this.show();
  }

  show() {
    const { classes, marks, hint, basis, can_undo, can_save } = this.state;
    const suspects = this.review?.suspects ?? [];
    if (!this.list.querySelector("input[type=text]")) this.list.replaceChildren(...classes.map((each) => this.classRow(each)));
    this.suspects.replaceChildren(...suspects.map((each) => this.suspectRow(each)));
    this.hint.textContent = this.ring !== null ? "Choose the class of the point in the ring, and click the ring." : hint;
    this.basis.textContent = basis;
    this.undo.disabled = !can_undo;
    this.save.disabled = !can_save;
    this.next.disabled = !this.review?.doubts.length;
    const pins = marks.map((mark) => this.pin(mark, suspects.some((each) => each.row === mark.row)));
    if (this.ring !== null) {
      const node = element("div", { className: "pp-ring", title: "Mark this point", onclick: () => this.mark(this.ring) });
      Object.assign(node.style, { pointerEvents: "auto", cursor: "pointer" });
      pins.push({ place: this.viewer.place(this.ring), node });
    }
    this.viewer.setPins(pins);
  }

  pin({ row, code }, suspect) {
    const { name, colour } = this.state.classes.find((each) => each.code === code);
    const onclick = () => this.ask("remove", { row });
    const node = element("div", { className: `pp-pin ${suspect ? "pp-suspect" : ""}`, title: `${name}: click to remove`, onclick });
    node.style.background = colour;
    return { place: this.viewer.place(row), node };
  }

  classRow(each) {
    const { code, name, share, markable, removable } = each;
    const count = this.state.marks.filter((mark) => mark.code === code).length;
    const facts = [code >= 0 && `code ${code}`, percent(share), markable && `${count} mark${count === 1 ? "" : "s"}`];
    const title = part("", name);
    const notes = [facts.filter(Boolean).join(" · "), this.heldOut[code]].filter(Boolean).join("\n");
    const row = part("pp-class", this.viewer.showBox(each), part("", title, part("pp-note", notes)));
    if (!markable) return row;
    row.append(button("✎", `Rename ${name}`, () => this.rename(each, title)));
    if (removable) row.append(button("✕", `Remove ${name} and its marks`, () => this.ask("remove_class", { code })));
    row.ariaCurrent = code === this.chosen;
    row.onclick = (event) => event.target.matches("input, button") || this.choose(code);
    return row;
  }

  rename({ code, name }, title) {
    const input = element("input", { type: "text", value: name, title: "New name" });
    input.style.width = "100%";
    input.onkeydown = ({ key }) => {
      if (key === "Escape") input.value = name;
      if (key === "Escape" || key === "Enter") input.blur();
    };
    input.onblur = () => {
      input.onblur = null;
      input.replaceWith(title);
      if (input.value !== name) this.ask("rename_class", { code, name: input.value });
    };
    title.replaceWith(input);
    input.select();
  }

  suspectRow({ row, text }) {
    const show = () => this.viewer.goTo(this.viewer.place(row));
    return part("pp-row pp-problem", element("span", {}, text), button("Show", "Go to this mark", show));
  }
}

function render({ model, el }) {
  const root = part("pp", "Waiting for the kernel. If it was restarted, run this cell again.");
  let panel;
  const receive = (message, buffers) => {
    const bytes = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
    const arrays = Object.fromEntries(message.arrays.map((name, at) => [name, bytes(buffers[at])]));
    if (message.kind !== "scene") panel?.receive(message, arrays);
    else if (!panel) {
      const viewer = openViewer(message, arrays, root);
      if (!viewer) return;
      panel = new Panel(root, viewer, (request) => model.send(request));
      root.replaceChildren(viewer.node, panel.node);
    }
  };
  el.append(root);
  model.on("msg:custom", receive);
  model.send({ action: "open" });
  return () => {
    model.off("msg:custom", receive);
    panel?.viewer.close();
  };
}

export default { render };
