// Text from users and from the server enters the page only through `element`, and so stays text.

const $ = (selector) => document.querySelector(selector);
const running = new Map();
let models = [];
let file = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function request(path, options = {}) {
  const token = $("#token").value.trim();
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response.json();
  if (response.status === 401) $("#unlock").hidden = false;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? `the server answered ${response.status}`);
}

// Shows what `draw` makes of the answer, unless a newer request has taken the card.
async function fill(card, path, options, draw) {
  const result = $(`#${card} .result`);
  const { signal } = clear(card, element("p", "note", "Working…"));
  try {
    const answer = await request(path, { ...options, signal });
    result.replaceChildren(...draw(answer), element("p", "note", answer.model));
  } catch (error) {
    if (!signal.aborted) result.replaceChildren(element("p", "error", error.message));
  }
}

function clear(card, ...children) {
  running.get(card)?.abort();
  running.set(card, new AbortController());
  $(`#${card} .result`).replaceChildren(...children);
  return running.get(card);
}

function predict(task, fields, draw) {
  if ($(`#${task}`).hidden) return;
  const body = new FormData();
  for (const [name, value] of [["model", $(`#${task} select`).value], ...fields, ["file", file]]) body.append(name, value);
  fill(task, task, { method: "POST", body }, draw);
}

function bars(rows) {
  const items = rows.map(([text, share, figure]) => {
    const item = element("li", "", element("span", "", text), element("span", "", figure));
    item.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
    return item;
  });
  return element("ol", "bars", ...items);
}

function caption() {
  if (file) predict("caption", [], (answer) => (answer.captions ?? [answer.caption]).map((text) => element("p", "caption", text)));
}

function tag() {
  const chip = (text) => {
    const button = element("button", "", text);
    button.title = "Search for this tag";
    button.onclick = () => { $("#query").value = text; search(); };
    return element("li", "", button);
  };
  if (file) predict("tags", [], ({ tags }) => [element("ol", "chips", ...tags.map(chip))]);
}

function ask() {
  const question = $("#question").value;
  drawAttention(null);
  if (!question) return clear("vqa");
  if (!file) return clear("vqa", element("p", "error", "Choose a file first."));
  const choices = $("#choices").value.split("\n").filter((choice) => choice.trim());
  predict("vqa", [["question", question], ["choices", JSON.stringify(choices)]], ({ answers, attention }) => {
    drawAttention(attention);
    const rows = answers.map(({ answer, confidence }) => [answer, confidence, `${Math.round(100 * confidence)}%`]);
    return [element("p", "asked", question), bars(rows)];
  });
}

function search() {
  const parameters = new URLSearchParams({ q: $("#query").value, model: $("#tags select").value });
  fill("search", `search?${parameters}`, {}, ({ results }) => [
    bars(results.map(({ media, score }) => [media, score / Math.abs(results[0].score), score.toFixed(2)])),
  ]);
}

// Tints the picture, from dark blue where the model looked least to amber. The browser smooths the grid as it scales it.
function drawAttention(grid) {
  const shown = $("#frame img, #frame video");
  $("#frame canvas")?.remove();
  $("#look").hidden = !(grid && shown);
  if ($("#look").hidden) return;
  const cells = grid.flat();
  const [least, most] = [Math.min(...cells), Math.max(...cells)];
  const shades = cells.map((weight) => (weight - least) / (most - least || 1)).flatMap((heat) => [255 * heat, 180 * heat, 60 * (1 - heat), 130]);
  const canvas = Object.assign(element("canvas", ""), { width: grid[0].length, height: grid.length, role: "img" });
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(shades), canvas.width), 0, 0);
  const peak = cells.indexOf(most);
  canvas.ariaLabel = `It looked most at row ${Math.floor(peak / canvas.width) + 1}, column ${peak % canvas.width + 1} of ${canvas.width}`;
  const cropped = models.find(({ name }) => name === $("#vqa select").value)?.fit === "crop";
  const ratio = cropped ? shown.clientWidth / shown.clientHeight : 1;
  Object.assign(canvas.style, { width: `${100 / Math.max(ratio, 1)}%`, height: `${100 * Math.min(ratio, 1)}%` });
  $("#frame").append(canvas);
}

// A file's type can be missing or wrong, so it is tried as an image and then as a video.
function preview() {
  URL.revokeObjectURL($("#frame").dataset.url);
  const url = $("#frame").dataset.url = URL.createObjectURL(file);
  const show = (shown, ratio) => {
    if (url !== $("#frame").dataset.url) return;
    $("#frame").style.width = ratio ? `min(100%, ${65 * ratio}vh)` : "";
    $("#frame").replaceChildren(shown);
  };
  const image = Object.assign(new Image(), { alt: "Your file", src: url });
  const video = Object.assign(element("video", ""), { controls: true, muted: true, playsInline: true });
  const nothing = () => show(element("p", "note", "This browser cannot show the file."));
  $("#frame").replaceChildren();
  $("#picture").hidden = false;
  image.onload = () => show(image, image.naturalWidth / image.naturalHeight);
  image.onerror = () => { video.src = url; };
  video.onloadedmetadata = () => (video.videoWidth ? show(video, video.videoWidth / video.videoHeight) : nothing());
  video.onerror = nothing;
}

function choose(chosen) {
  if (!chosen) return;
  file = chosen;
  $("#file-name").textContent = file.name;
  preview();
  ask();
  tag();
  caption();
}

async function listModels() {
  let problems;
  try {
    ({ models } = await request("models"));
    problems = models.filter(({ error }) => error).map(({ name, error }) => `${name}: ${error}`);
    $("#unlock").hidden = true;
  } catch (error) {
    problems = $("#unlock").hidden || $("#token").value ? [error.message] : [];
  }
  $("#problems").replaceChildren(...problems.map((problem) => element("p", "error", problem)));
  for (const task of ["vqa", "caption", "tags"]) {
    const own = models.filter((model) => model.task === task);
    $(`#${task}`).hidden = !own.length;
    $(`#${task} select`).hidden = own.length < 2;
    $(`#${task} select`).replaceChildren(...own.map((model) => new Option(model.name, model.name, false, model.default)));
  }
  $("#search").hidden = $("#tags").hidden;
  $("#upload").hidden = !models.length;
}

for (const [form, action] of [["#unlock", listModels], ["#vqa form", ask], ["#search form", search]]) {
  $(form).onsubmit = (event) => { event.preventDefault(); action(); };
}
for (const [task, action] of [["vqa", ask], ["caption", caption], ["tags", tag]]) $(`#${task} select`).onchange = action;
$("#file").onchange = ({ target }) => { choose(target.files[0]); target.value = ""; };
document.onpaste = ({ clipboardData }) => choose(clipboardData.files[0]);
document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("dragging"); };
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => { event.preventDefault(); document.ondragleave(); choose(event.dataTransfer.files[0]); };
listModels();
