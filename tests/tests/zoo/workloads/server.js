// Answers once both a directory's watch and a file's have seen a write.
const { once } = require("events");
const fs = require("fs");

fs.mkdirSync("src/deep", { recursive: true });
fs.writeFileSync("src/deep/file", "");
const watched = ["src/deep", "/etc/debian_version"];
const watchers = watched.map((path) => fs.watch(path));
let count = 0;

require("http")
  .createServer(async (_, response) => {
    const changes = watchers.map((watcher) => once(watcher, "change"));
    await fs.promises.appendFile("src/deep/file", "x");
    await fs.promises.appendFile(watched[1], "x");
    await Promise.all(changes);
    // V8 guards compiled WebAssembly with a memory protection key, if it got one at start-up.
    await WebAssembly.instantiate(Uint8Array.of(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0));
    response.end(`${++count}`);
  })
  .listen(8000, "127.0.0.1");
