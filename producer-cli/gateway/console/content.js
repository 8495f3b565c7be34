// A job's texts and files. None is ever given to the browser as a document.
import { getBlob, save } from "./api.js";
import { h, nodes } from "./dom.js";
import { size } from "./format.js";
import { button } from "./parts.js";

const SHOWN_CHARACTERS = 30000;
const AT_ONCE_BYTES = 4 * 1024 * 1024; // A larger blob waits for a click.
const VIEWED_BYTES = 32 * 1024 * 1024;

// An image in an <img> runs no script and loads nothing, and a data: address has no origin.
const IMAGES = [
  [/^\x89PNG/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8/, "image/gif"],
  [/^RIFF....WEBP/s, "image/webp"],
  [/^\s*(<\?xml[^]*?)?<svg[\s>]/, "image/svg+xml"],
];

function text(whole) {
  if (!whole) return h("p.aside", "Empty");
  const box = h("pre", { tabindex: 0 }, whole.slice(0, SHOWN_CHARACTERS));
  const showAll = (self) => {
    box.replaceChildren(...nodes(whole));
    self.remove();
  };
  return [box, whole.length > SHOWN_CHARACTERS && button("Show the rest", showAll, "more")];
}

// Content is text, {text}, {base64} or {blob}.
async function blobOf(content) {
  if (content.blob) return getBlob(`blobs/${encodeURIComponent(content.blob)}`);
  if (content.base64 == null) return new Blob([content.text ?? content]);
  return new Blob([Uint8Array.from(atob(content.base64), (character) => character.charCodeAt(0))]);
}

function dataAddress(blob, type) {
  const reader = new FileReader();
  reader.readAsDataURL(blob.slice(0, blob.size, type));
  return new Promise((resolve) => (reader.onload = () => resolve(reader.result)));
}

async function preview(name, content) {
  const blob = await blobOf(content);
  if (blob.size > VIEWED_BYTES) return h("p.aside", `At ${size(blob.size)}, it is too large to show. Save it.`);
  const start = String.fromCharCode(...new Uint8Array(await blob.slice(0, 1024).arrayBuffer()));
  const type = IMAGES.find(([sign]) => sign.test(start))?.[1];
  if (type) return h("img", { src: await dataAddress(blob, type), alt: name });
  return start.includes("\0") ? h("p.aside", `${size(blob.size)} of binary data`) : text(await blob.text());
}

function later(name, content) {
  const box = h("div");
  const show = async () => box.replaceChildren(...nodes(await preview(name, content)));
  const offer = () => box.replaceChildren(button("Show", show, "more"));
  if (content.blob && !(content.size <= AT_ONCE_BYTES)) offer();
  else show().catch(offer);
  return box;
}

// `shown` is the text to show, if it is at hand.
export function exhibit(name, content, note, shown = content?.text ?? content) {
  if (content == null) return null;
  const saver = button("Save", async () => save(name.split("/").pop(), await blobOf(content)), "quiet");
  return h(
    "figure",
    { "aria-label": name },
    h("figcaption", h("span.name", name), h("small", note), shown !== "" && saver),
    typeof shown === "string" ? text(shown) : later(name, content),
  );
}

export const fileExhibits = (files) => files.map(([path, content]) => exhibit(path, content, content.size != null && size(content.size)));

// The two streams of a run. An empty stderr is left out.
export function streams(run) {
  return ["stdout", "stderr"].map((name) => {
    const base64 = run[`${name}_base64`];
    const bytes = run[`${name}_bytes`];
    const note = bytes > 0 && [size(bytes), run[`${name}_truncated`] && ", cut to the output limit"];
    return (run[name] || (name === "stdout" && !run.stderr)) && exhibit(name, base64 ? { base64 } : (run[name] ?? ""), note, run[name] ?? "");
  });
}

export const commandLine = (argv) => argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
