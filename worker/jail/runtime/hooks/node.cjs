// Node loads this before a job's JavaScript.
"use strict";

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
      return stream;
    },
  });
}

// A Node that can require an ES module also knows one by its syntax. An older one goes by the name.
const script = process.argv[1] || "";
if (!process.features.require_module && /^\/scratch\/(job\d+_)?main\.js$/.test(script)) {
  const fs = require("fs");
  try {
    const names = ["exports", "require", "module", "__filename", "__dirname"];
    require("vm").compileFunction(fs.readFileSync(script, "utf8"), names);
  } catch (error) {
    if (/\b(import|export|await)\b|already been declared/.test(error.stack.split("\n    at ")[0])) {
      const twin = (process.argv[1] = `/scratch/.main-${process.pid}.mjs`);
      fs.copyFileSync(script, twin);
      process.on("exit", () => fs.rmSync(twin, { force: true }));
    }
  }
}
