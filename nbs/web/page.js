// The viewer on a page of its own, with a legend and a way to find a place by its coordinates.

function showPage(root, { scene, classes, arrays }) {
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  arrays = Object.fromEntries(Object.entries(arrays).map(([name, text]) => [name, bytes(text)]));
  const viewer = openViewer(scene, arrays, root);
  if (!viewer) return;
  viewer.setClasses(classes, arrays.class);

  const answer = part("pp-note");
  const place = element("input", { type: "text", placeholder: "x y z", title: "Coordinates" });
  const find = () => {
    const numbers = (place.value.match(/-?\d+(\.\d+)?/g) ?? []).map(Number); // a line from `label` will do
    const named = [..."xyz"].map((axis) => place.value.match(`\\b${axis} (-?[\\d.]+)`)?.[1]).map(Number);
    const stored = named.some(Number.isNaN) ? numbers : named;
    const xyz = stored.length === 3 && viewer.fromCoordinates(stored);
    const inside = xyz && viewer.box.distanceToPoint(xyz) < viewer.span / 10;
    answer.textContent = inside ? "" : xyz ? "That place is outside the scan." : "Give three numbers, with decimal points.";
    viewer.setPins(inside ? [{ place: xyz, node: part("pp-ring") }] : []);
    if (inside) viewer.goTo(xyz);
  };
  const legend = classes.map((each) => element("label", { className: "pp-class" }, viewer.showBox(each), each.name));
  place.onkeydown = ({ key }) => void (key === "Enter" && find()); // JupyterLab's frame would not submit a form
  const form = part("pp-row", place, button("Go", "Go to this place", find));
  root.replaceChildren(viewer.node, part("pp-panel", part("pp-title", "Classes"), ...legend, part("pp-title", "Find a place"), form, answer));
}
