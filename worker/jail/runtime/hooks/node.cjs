// Node loads this before a job's JavaScript.
"use strict";
const fs = require("fs");
const { writeSync } = fs;
const script = process.argv[1] || "";
const isTheJobsCode = /^\/scratch\/(job\d+_)?main\.[cm]?js$/.test(script);

// Loading the stream behind console.log is a tenth of a short program's time. So the console writes
// to the pipe itself, until the program asks for process.stdout or a write fails.
const shortcut = {
  write(text) {
    const bytes = Buffer.from(text);
    let done = 0;
    try {
      while (done < bytes.length) done += writeSync(1, bytes, done);
    } catch {
      process.stdout.once("error", () => {}).write(bytes.subarray(done));
    }
  },
  listenerCount: () => 1,
  removeListener() {},
};
const isWorkerThread = process.abort.disabled;
const takesShortcut = isTheJobsCode && !isWorkerThread && fs.fstatSync(1).isFIFO();
if (takesShortcut) {
  console._stdout = shortcut;
  // A pipe gets no colours, and Node would load the streams to find that out.
  const mode = Object.getOwnPropertySymbols(console).find((key) => key.description === "kColorMode");
  if (mode && !("FORCE_COLOR" in process.env)) console[mode] = false;
}

// Node queues what a full pipe does not take, and process.exit or a limit drops the queue.
// Making a stream takes milliseconds, so each waits for its first use.
for (const name of ["stdout", "stderr"]) {
  const original = Object.getOwnPropertyDescriptor(process, name);
  if (!original || !original.get) continue;
  Object.defineProperty(process, name, {
    ...original,
    get() {
      Object.defineProperty(process, name, original);
      const stream = process[name];
      if (stream._handle && stream._handle.setBlocking) stream._handle.setBlocking(true);
      if (name === "stdout" && takesShortcut && console._stdout === shortcut) console._stdout = stream;
      return stream;
    },
  });
}

// A Node that can require an ES module also knows one by its syntax. An older one goes by the name.
if (!process.features.require_module && isTheJobsCode && script.endsWith(".js")) {
  try {
    const names = ["exports", "require", "module", "__filename", "__dirname"];
    require("vm").compileFunction(fs.readFileSync(script, "utf8"), names);
  } catch (error) {
    if (/\b(import|export|await)\b|already been declared/.test(error.stack.split("\n    at ")[0])) {
      const twin = (process.argv[1] = `/scratch/.main-${process.pid}.mjs`);
      const Module = require("module"), { runMain } = Module;
      Module.runMain = () => runMain(twin);
      fs.copyFileSync(script, twin);
      process.on("exit", () => fs.rmSync(twin, { force: true }));
    }
  }
}
