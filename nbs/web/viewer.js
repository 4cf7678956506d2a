// A point cloud to turn, zoom, slice and pick from. `view`'s page and the marking widget both draw with it.
// THREE is three.js, which plots/viewer.ipynb puts in front of this file. Users' text goes only into text nodes.

const QUICK_POINTS = 250_000; // drawn while the view moves; the points come in a random order
const VIRIDIS = ["#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725"];

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const part = (className, ...children) => element("div", { className }, ...children);
const button = (text, title, onclick) => element("button", { type: "button", title, onclick }, text);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

const POINTS = {
  vertexShader: `
    attribute float kind, value;
    attribute vec3 rgb;
    uniform sampler2D palette, ramp;
    uniform int mode;
    uniform float size;
    uniform vec3 across;
    uniform vec2 slab;
    varying vec3 colour;
    void main() {
      vec4 own = texture2D(palette, vec2((kind + 0.5) / 256.0, 0.5));
      float along = dot(position, across);
      bool hidden = own.a < 0.5 || along < slab.x || along > slab.y;
      colour = mode == 0 ? own.rgb : mode == 1 ? rgb : texture2D(ramp, vec2((0.5 + 5.0 * value) / 6.0, 0.5)).rgb;
      gl_Position = hidden ? vec4(2.0, 2.0, 2.0, 1.0) : projectionMatrix * modelViewMatrix * vec4(position, 1.0);
      gl_PointSize = size;
    }`,
  fragmentShader: `
    varying vec3 colour;
    void main() {
      if (length(gl_PointCoord - 0.5) > 0.55) discard;
      gl_FragColor = vec4(colour, 1.0);
    }`,
};

// Points have no normals to light them by. Darkening each pixel that lies behind its neighbours brings out the edges.
const SHADING = {
  vertexShader: `varying vec2 at; void main() { at = uv; gl_Position = vec4(position.xy, 0.0, 1.0); }`,
  fragmentShader: `
    uniform sampler2D colours, depths;
    uniform vec2 reach;
    uniform float steepness;
    varying vec2 at;
    float behind(float own, vec2 offset) { return min(max(own - texture2D(depths, at + offset * reach).r, 0.0) * steepness, 1.0); }
    void main() {
      float own = texture2D(depths, at).r;
      float shade = behind(own, vec2(1, 0)) + behind(own, vec2(-1, 0)) + behind(own, vec2(0, 1)) + behind(own, vec2(0, -1));
      gl_FragColor = vec4(own == 1.0 ? vec3(0.96, 0.97, 0.98) : texture2D(colours, at).rgb * (1.0 - 0.19 * shade), 1.0);
    }`,
};

function strip(bytes, filter) {
  const texture = new THREE.DataTexture(bytes, bytes.length / 4, 1);
  return Object.assign(texture, { magFilter: filter, minFilter: filter, needsUpdate: true });
}

class Viewer {
  // `scene` is what plots/viewer.ipynb describes, and `arrays` its bytes by name.
  constructor(scene, arrays) {
    Object.assign(this, { scene, arrays, classes: [], hidden: new Set(), pins: [], dotSize: 1, onpick: () => {} });
    this.xyz = new Float32Array(arrays.xyz.slice().buffer);
    this.count = this.xyz.length / 3;
    this.box = new THREE.Box3().setFromArray(this.xyz);
    this.span = Math.max(this.box.getSize(new THREE.Vector3()).length(), 0.01);
    this.camera = new THREE.OrthographicCamera();
    this.buildPicture();
    this.buildControls();
    this.listen();
    this.colourBy(scene.colourings[0].name);
    this.resizing = new ResizeObserver(() => this.resize());
    this.resizing.observe(this.stage);
  }

  buildPicture() {
    this.renderer = new THREE.WebGLRenderer();
    this.kinds = new Uint8Array(this.count);
    this.values = new Uint8Array(this.count);
    this.geometry = new THREE.BufferGeometry()
      .setAttribute("position", new THREE.BufferAttribute(this.xyz, 3))
      .setAttribute("kind", new THREE.BufferAttribute(this.kinds, 1))
      .setAttribute("value", new THREE.BufferAttribute(this.values, 1, true))
      .setAttribute("rgb", new THREE.BufferAttribute(this.arrays.colour ?? new Uint8Array(3 * this.count), 3, true));
    this.uniforms = {
      palette: { value: strip(new Uint8Array(4 * 256).fill(204), THREE.NearestFilter) },
      ramp: { value: strip(Uint8Array.from(VIRIDIS.flatMap((each) => [...channels(each), 255])), THREE.LinearFilter) },
      mode: { value: 0 },
      size: { value: 1 },
      across: { value: new THREE.Vector3() },
      slab: { value: new THREE.Vector2(-1, 1) },
    };
    this.points = new THREE.Points(this.geometry, new THREE.ShaderMaterial({ ...POINTS, uniforms: this.uniforms }));
    this.flat = new THREE.WebGLRenderTarget(1, 1, { depthTexture: new THREE.DepthTexture(1, 1) });
    this.shading = {
      colours: { value: this.flat.texture },
      depths: { value: this.flat.depthTexture },
      reach: { value: new THREE.Vector2() },
      steepness: { value: 1 },
    };
    const material = new THREE.ShaderMaterial({ ...SHADING, uniforms: this.shading });
    this.shaded = new THREE.Mesh(new THREE.PlaneGeometry(2, 2), material);
    this.points.frustumCulled = this.shaded.frustumCulled = false;
  }

  buildControls() {
    const choice = (title, names, onchange) =>
      element("select", { title, onchange }, ...names.map((name) => element("option", { value: name }, name)));
    const slider = (title, min, max, value, oninput) =>
      element("label", {}, title, element("input", { type: "range", min, max, step: "any", value, oninput }));
    const names = this.scene.colourings.map((each) => each.name);
    this.colouring = choice("Colour by", names, () => this.colourBy(this.colouring.value));
    this.slicing = choice("Slice", ["none", "upright", "level"], () => this.startSlice());
    this.position = slider("Position", 0, 1, 0.5, () => this.cut());
    this.thickness = slider("Thickness", -2.5, 0, -1.2, () => this.cut());
    this.sliders = part("pp-sliders", this.position, this.thickness);
    this.sliders.hidden = true;
    const toolbar = part(
      "pp-toolbar",
      element("label", {}, "Colour", this.colouring),
      element("label", {}, "Slice", this.slicing),
      slider("Dots", -1.5, 1.5, 0, (event) => {
        this.dotSize = 2 ** event.target.value;
        this.draw();
      }),
      button("Top", "Look straight down, with north up", () => this.face(0, 0)),
      button("Side", "Look level", () => this.face(this.turn, Math.PI / 2)),
      button("All", "Show the whole scan", () => this.showAll()),
    );
    [this.layer, this.readout, this.ruler, this.key] = ["layer", "readout", "ruler", "key"].map((name) => part(`pp-${name}`));
    this.needle = part("pp-needle", part("", "▲"), part("", this.scene.north));
    const overlays = [this.layer, this.readout, this.ruler, this.key, this.needle, this.sliders];
    this.stage = part("pp-stage", this.renderer.domElement, ...overlays);
    this.stage.tabIndex = 0;
    this.node = part("pp-viewer", toolbar, this.stage);
  }

  // ---- What is shown

  // Each class has a code, a name and a colour; `kinds` has each point's position among them.
  setClasses(classes, kinds) {
    this.classes = classes;
    this.kinds.set(kinds);
    this.geometry.attributes.kind.needsUpdate = true;
    this.paint();
  }

  paint() {
    const palette = this.uniforms.palette.value;
    this.classes.forEach(({ code, colour }, at) =>
      palette.image.data.set([...channels(colour), this.hidden.has(code) ? 0 : 255], 4 * at),
    );
    palette.needsUpdate = true;
    this.draw();
  }

  // A box that shows or hides a class, in every colouring.
  showBox({ code, name, colour }) {
    const onchange = () => {
      this.hidden[box.checked ? "delete" : "add"](code);
      this.paint();
    };
    const box = element("input", { type: "checkbox", title: `Show ${name}`, checked: !this.hidden.has(code), onchange });
    box.style.setProperty("--colour", colour);
    return box;
  }

  setValues(name, bytes) {
    this.arrays[name] = bytes;
    this.colourBy(this.colouring.value);
  }

  colourBy(name) {
    const { ends } = this.scene.colourings.find((each) => each.name === name);
    this.colouring.value = name;
    this.uniforms.mode.value = ends ? 2 : name === "colour" ? 1 : 0;
    this.key.replaceChildren();
    if (ends) {
      const ramp = part("pp-ramp");
      ramp.style.background = `linear-gradient(to right, ${VIRIDIS})`;
      this.key.append(ends[0], ramp, ends[1]);
      this.values.set(this.arrays[name]);
      this.geometry.attributes.value.needsUpdate = true;
    }
    this.draw();
  }

  // A slice starts through the last point picked, or else the middle of the view. An upright one faces the viewer.
  startSlice() {
    this.tiltBeforeSlice = undefined;
    const directions = { none: [0, 0, 0], upright: [-Math.sin(this.turn), Math.cos(this.turn), 0], level: [0, 0, 1] };
    const across = this.uniforms.across.value.set(...directions[this.slicing.value]);
    const depth = this.box.getSize(new THREE.Vector3()).dot(new THREE.Vector3(...across.toArray().map(Math.abs)));
    this.sliceRange = { low: this.box.getCenter(new THREE.Vector3()).dot(across) - depth / 2, depth: depth || 1 };
    this.position.control.value = ((this.picked ?? this.target).dot(across) - this.sliceRange.low) / (depth || 1);
    this.sliders.hidden = this.slicing.value === "none";
    this.cut();
  }

  cut() {
    const { low, depth } = this.sliceRange;
    const middle = this.sliders.hidden ? 0 : low + depth * this.position.control.value;
    const half = depth * 10 ** this.thickness.control.value;
    this.uniforms.slab.value.set(middle - half, middle + half);
    this.draw();
  }

  // Each pin is a node to keep over a place.
  setPins(pins) {
    this.pins = pins;
    this.layer.replaceChildren(...pins.map((pin) => pin.node));
    this.placePins();
  }

  // ---- The camera. It has no perspective, so that one scale holds for the whole picture.

  resize() {
    const { clientWidth: width, clientHeight: height } = this.stage;
    if (!width || !height) return;
    Object.assign(this, { width, height });
    this.renderer.setPixelRatio(devicePixelRatio);
    this.renderer.setSize(width, height, false);
    this.flat.setSize(Math.floor(width * devicePixelRatio), Math.floor(height * devicePixelRatio));
    if (this.target) this.draw();
    else this.showAll();
  }

  aim() {
    const [x, y] = [this.width, this.height].map((pixels) => (pixels * this.pixel) / 2);
    const depth = this.span + this.target.distanceTo(this.box.getCenter(new THREE.Vector3()));
    Object.assign(this.camera, { left: -x, right: x, top: y, bottom: -y, near: -depth, far: depth });
    this.camera.position.copy(this.target);
    this.camera.rotation.set(this.tilt, 0, this.turn, "ZXY");
    this.camera.updateProjectionMatrix();
    this.camera.updateMatrixWorld();
  }

  onScreen(place) {
    const { x, y } = place.clone().project(this.camera);
    return [((1 + x) * this.width) / 2, ((1 - y) * this.height) / 2];
  }

  shift(right, down) {
    this.target.add(new THREE.Vector3(-right, down, 0).multiplyScalar(this.pixel).applyEuler(this.camera.rotation));
    this.aim();
  }

  // Make a change of the camera, and keep `place` where it is on the screen.
  around(place, change) {
    const [x, y] = this.onScreen(place);
    Object.assign(this, change);
    this.aim();
    const [newX, newY] = this.onScreen(place);
    this.shift(x - newX, y - newY);
  }

  face(turn, tilt) {
    this.around(this.target.clone(), { turn, tilt });
    this.draw();
  }

  showAll() {
    Object.assign(this, { target: this.box.getCenter(new THREE.Vector3()), turn: 0.45, tilt: 0.95, pixel: 1 });
    this.aim();
    const seen = new THREE.Box3();
    for (let row = 0; row < Math.min(this.count, 50_000); row++)
      seen.expandByPoint(this.place(row).applyMatrix4(this.camera.matrixWorldInverse));
    const size = seen.getSize(new THREE.Vector3());
    this.target = seen.getCenter(new THREE.Vector3()).applyMatrix4(this.camera.matrixWorld);
    this.pixel = 1.1 * Math.max(size.x / this.width, size.y / this.height, this.span / 5000);
    this.draw();
  }

  goTo(place) {
    this.target = place.clone();
    this.picked = this.target.clone();
    this.pixel = Math.min(this.pixel, this.scene.spacing / 4);
    this.readout.textContent = this.coordinates(this.target);
    this.closeSlice();
    if (!this.sliders.hidden) this.startSlice();
    const foremost = this.pick({ offsetX: this.width / 2, offsetY: this.height / 2 });
    if (foremost >= 0 && this.place(foremost).distanceTo(place) > 4 * this.scene.spacing) this.openSlice();
    this.draw();
  }

  // A place that lies behind something is shown from the side, in a thin slice.
  openSlice() {
    this.slicing.value = "upright";
    this.startSlice();
    this.thickness.control.value = Math.log10((4 * this.scene.spacing) / this.sliceRange.depth);
    this.cut();
    this.tiltBeforeSlice = this.tilt;
    this.face(this.turn, Math.PI / 2);
  }

  closeSlice() {
    if (this.tiltBeforeSlice === undefined) return;
    this.face(this.turn, this.tiltBeforeSlice);
    this.slicing.value = "none";
    this.startSlice();
  }

  // ---- Picking

  place(row) {
    return new THREE.Vector3().fromArray(this.xyz, 3 * row);
  }

  // A place in the file's own coordinates. JavaScript's numbers are float64, so those keep their centimetres.
  coordinates(place) {
    const stored = place.clone().applyMatrix3(new THREE.Matrix3().fromArray(this.scene.to_file));
    return [..."xyz"].map((axis, at) => `${axis} ${(stored[axis] + this.scene.origin[at]).toFixed(2)}`).join("   ");
  }

  fromCoordinates(stored) {
    const place = new THREE.Vector3(...stored.map((value, at) => value - this.scene.origin[at]));
    return place.applyMatrix3(new THREE.Matrix3().fromArray(this.scene.to_file).invert());
  }

  get dot() {
    return clamp(this.dotSize * clamp((1.6 * this.scene.spacing) / this.pixel, 1.5, 7), 1, 20);
  }

  // The row of the foremost dot under the cursor, or else of the nearest within a few pixels, or else -1.
  pick({ offsetX, offsetY }) {
    this.aim();
    const [m, { xyz, kinds }, { across, slab }] = [this.camera.matrixWorldInverse.elements, this, this.uniforms];
    const [atX, atY] = [(offsetX - this.width / 2) * this.pixel, (this.height / 2 - offsetY) * this.pixel];
    const [covered, reach] = [0.5 * this.dot + 0.5, 0.5 * this.dot + 8].map((pixels) => (pixels * this.pixel) ** 2);
    let [best, bestMiss, bestDepth] = [-1, reach, -Infinity];
    for (let row = 0; row < this.count; row++) {
      const x = xyz[3 * row], y = xyz[3 * row + 1], z = xyz[3 * row + 2];
      const right = m[0] * x + m[4] * y + m[8] * z + m[12] - atX, up = m[1] * x + m[5] * y + m[9] * z + m[13] - atY;
      const miss = Math.max(right * right + up * up, covered);
      if (miss > bestMiss || this.hidden.has(this.classes[kinds[row]]?.code)) continue;
      const along = across.value.dot({ x, y, z }), depth = m[2] * x + m[6] * y + m[10] * z;
      if (along >= slab.value.x && along <= slab.value.y && (miss < bestMiss || depth > bestDepth))
        [best, bestMiss, bestDepth] = [row, miss, depth];
    }
    return best;
  }

  listen() {
    const canvas = this.renderer.domElement;
    let drag, hover;
    canvas.onpointerdown = (event) => {
      const row = this.pick(event);
      const pivot = row < 0 ? this.target.clone() : this.place(row);
      drag = { row, pivot, x: event.clientX, y: event.clientY, pans: event.button > 0 || event.shiftKey, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      clearTimeout(hover);
      if (!drag) {
        const { offsetX, offsetY } = event;
        hover = setTimeout(() => this.describe(this.pick({ offsetX, offsetY })), 40);
        return;
      }
      const [right, down] = [event.clientX - drag.x, event.clientY - drag.y];
      if (!drag.moved && Math.hypot(right, down) < 5) return; // a click may tremble
      Object.assign(drag, { x: event.clientX, y: event.clientY, moved: true });
      if (drag.pans) this.shift(right, down);
      else this.around(drag.pivot, { turn: this.turn - right / 180, tilt: clamp(this.tilt - down / 180, 0, Math.PI) });
      this.draw(true);
    };
    canvas.onpointerup = () => {
      if (drag && !drag.moved && !drag.pans && drag.row >= 0) {
        this.picked = drag.pivot;
        this.describe(drag.row);
        this.onpick(drag.row);
      }
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.oncontextmenu = (event) => {
      event.preventDefault();
      event.stopPropagation(); // or JupyterLab opens its own menu
    };
    const zoom = (event) => {
      event.preventDefault();
      const { left, top } = canvas.getBoundingClientRect();
      const [x, y] = [(2 * (event.clientX - left)) / this.width - 1, 1 - (2 * (event.clientY - top)) / this.height];
      const pixel = this.pixel * Math.exp(clamp(event.deltaY * (event.deltaMode ? 30 : 1), -300, 300) / 500);
      this.aim();
      this.around(new THREE.Vector3(x, y, 0).unproject(this.camera), {
        pixel: clamp(pixel, this.scene.spacing / 100, this.span / 50),
      });
      this.draw(true);
    };
    this.stage.addEventListener("wheel", zoom, { passive: false });
  }

  describe(row) {
    if (row >= 0)
      this.readout.textContent = `${this.coordinates(this.place(row))}   ${this.classes[this.kinds[row]]?.name ?? ""}`;
  }

  // ---- Drawing

  draw(moving = false) {
    if (!this.target) return; // not on the page yet
    cancelAnimationFrame(this.frame);
    clearTimeout(this.settling);
    const quick = moving && this.count > QUICK_POINTS;
    this.frame = requestAnimationFrame(() => this.render(quick ? QUICK_POINTS : this.count));
    if (quick) this.settling = setTimeout(() => this.draw(), 200);
  }

  render(count) {
    this.aim();
    const dot = this.dot * Math.sqrt(this.count / count);
    this.geometry.setDrawRange(0, count);
    this.uniforms.size.value = dot * devicePixelRatio;
    this.shading.reach.value.set(1.2 / this.width, 1.2 / this.height);
    this.shading.steepness.value = (2 * this.camera.far) / (this.pixel * (4 + 2 * dot));
    this.renderer.setRenderTarget(this.flat);
    this.renderer.render(this.points, this.camera);
    this.renderer.setRenderTarget(null);
    this.renderer.render(this.shaded, this.camera);

    const decade = 10 ** Math.floor(Math.log10(150 * this.pixel));
    const length = [5, 2, 1].map((step) => step * decade).find((metres) => metres <= 150 * this.pixel) ?? decade;
    this.ruler.style.width = `${length / this.pixel}px`;
    this.ruler.textContent = `${Number(length.toPrecision(1))} m`;
    const [east, north] = [Math.sin(this.turn), Math.cos(this.turn) * Math.cos(this.tilt)];
    this.needle.style.rotate = `${Math.atan2(east, north)}rad`;
    this.needle.lastChild.style.rotate = `${-Math.atan2(east, north)}rad`; // the letter stays upright
    this.placePins();
  }

  placePins() {
    const { across, slab } = this.uniforms;
    for (const { place, node } of this.target ? this.pins : []) {
      const [[x, y], along] = [this.onScreen(place), place.dot(across.value)];
      Object.assign(node.style, { left: `${x}px`, top: `${y}px` });
      node.hidden = along < slab.value.x || along > slab.value.y;
    }
  }

  // A browser has only a few WebGL contexts to give.
  close() {
    this.target = null;
    this.resizing.disconnect();
    this.renderer.dispose();
    this.renderer.forceContextLoss();
  }
}

// Returns a viewer, or else says in `notice` why there is none.
function openViewer(scene, arrays, notice) {
  if (document.createElement("canvas").getContext("webgl2")) return new Viewer(scene, arrays);
  notice.textContent = "This browser has WebGL 2 switched off: turn on its hardware acceleration, or use another.";
}
