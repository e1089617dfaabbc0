// Follows the end of one task's output.

import { get } from "./api.js";
import { $, fill } from "./dom.js";
import { Poll } from "./poll.js";

const KEPT = 2 ** 17;
const FULL_CHUNK = 2 ** 13; // a reply this long may have more behind it
const section = $("#log"), output = $("#log pre");
let poll, taskId;

section.onchange = restart;

export function followLog(task) {
  if (task?.id === taskId) return;
  taskId = task?.id;
  restart();
}

function restart() {
  poll?.stop();
  section.hidden = !taskId;
  if (!taskId) return;
  const stream = $("#log :checked").value, path = ["tasks", taskId, "log"];
  let offset, isCut;
  fill($("#log h3"), `Output of ${taskId}`);
  fill($("#log .progress"));
  output.replaceChildren();
  poll = new Poll(section, async (signal) => {
    const read = (from) => get(path, { stream, offset: from }, signal);
    const isFirst = offset === undefined;
    const start = await nearEnd(read, offset ?? 0);
    if (start > (offset ?? 0)) {
      output.replaceChildren();
      isCut = true;
    }
    offset = start;
    let chunk;
    do {
      chunk = await read(offset);
      offset = chunk.next;
      isCut = append(chunk.text) || isCut;
    } while (!chunk.ended && chunk.text.length > FULL_CHUNK && offset - start < 4 * KEPT);
    fill($("#log .progress"), chunk.ended ? "The task has ended." : "Following.", isCut && " Only the end is shown; `offerd logs` has it all.");
    if (chunk.ended) return Infinity;
    return isFirst ? 0 : undefined; // what it cost to catch up says nothing of what it costs to follow
  });
}

/** Where to read from, so as to skip all but the end of a long log. The API tells no size, so this searches for it. */
async function nearEnd(read, from) {
  const reaches = async (distance) => (await read(from + distance)).text !== "";
  let low = 0, high = KEPT;
  while (await reaches(high)) [low, high] = [high, 2 * high];
  while (high - low > KEPT) {
    const middle = (low + high) / 2;
    if (await reaches(middle)) low = middle;
    else high = middle;
  }
  return from + Math.max(0, low - KEPT);
}

/** Returns whether older text had to go. The view stays at the end unless the reader has scrolled up. */
function append(text) {
  if (!text) return false;
  const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
  output.append(text.replace(/\x1b\[[0-9;]*m/g, "")); // terminal colours
  const nodes = output.childNodes, before = nodes.length;
  for (let length = output.textContent.length; length - nodes[0].length > KEPT; nodes[0].remove()) length -= nodes[0].length;
  if (isAtEnd) output.scrollTop = output.scrollHeight;
  return nodes.length < before;
}
