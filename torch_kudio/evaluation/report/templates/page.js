'use strict';
for (const card of document.querySelectorAll("article")) {
  const players = [...card.querySelectorAll("audio")];
  let last = null;
  for (const player of players) {
    const picture = player.previousElementSibling;
    player.addEventListener("play", () => {
      if (last && last !== player) player.currentTime = last.ended ? 0 : last.currentTime;
      last = player;
      for (const other of document.querySelectorAll("audio")) if (other !== player) other.pause();
      picture.classList.add("playing");
    });
    player.addEventListener("pause", () => picture.classList.remove("playing"));
    player.addEventListener("seeking", () => {
      if (!last || last.paused) last = player;
    });
    player.addEventListener("timeupdate", () => {
      if (player === last) card.style.setProperty("--position", `${(100 * player.currentTime) / player.duration}%`);
    });
    picture.addEventListener("click", (event) => {
      last = player;
      player.currentTime = (event.offsetX / picture.clientWidth) * (player.duration || 0);
      player.play();
    });
  }
  card.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey || event.altKey)) players[event.key - 1]?.play();
  });
}

const PAGE = 50;
const byId = (id) => document.getElementById(id);
const { columns, strings } = JSON.parse(byId("data").textContent);
for (const column of columns) if (!column.number) column.cells = column.cells.map((index) => strings[index] ?? null);
const order = columns[0].cells.map((_, row) => row);
const words = columns.filter((column) => !column.number);
const texts = order.map((row) => words.map((column) => column.cells[row] ?? "").join(" ").toLowerCase());
const collator = new Intl.Collator(undefined, { numeric: true });
let first = 0;

function draw(start) {
  const wanted = byId("filter").value.toLowerCase().split(" ");
  const rows = order.filter((row) => wanted.every((word) => texts[row].includes(word)));
  const body = byId("rows").tBodies[0];
  first = start;
  body.replaceChildren();
  for (const row of rows.slice(first, first + PAGE)) {
    const line = body.insertRow();
    for (const { cells, number, decimals } of columns) {
      const cell = line.insertCell(), value = cells[row];
      cell.className = number ? "number" : "";
      cell.textContent = value === null || !number ? value : decimals === null ? value.toPrecision(4) : value.toFixed(decimals);
    }
  }
  byId("count").textContent = rows.length ? `${first + 1} to ${Math.min(first + PAGE, rows.length)} of ${rows.length} rows` : "No row matches.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= rows.length;
}

for (const { name, cells, number } of columns) {
  const line = byId("rows").tHead.rows[0], heading = line.appendChild(document.createElement("th"));
  const button = heading.appendChild(document.createElement("button"));
  Object.assign(heading, { scope: "col", className: number ? "number" : "" });
  button.textContent = name;
  button.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of line.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = number ? (a, b) => a - b : collator.compare;
    order.sort((a, b) => (cells[a] === null) - (cells[b] === null) || sign * compare(cells[a], cells[b]));
    draw(0);
  });
}
byId("filter").addEventListener("input", () => draw(0));
byId("previous").addEventListener("click", () => draw(first - PAGE));
byId("next").addEventListener("click", () => draw(first + PAGE));
draw(0);
