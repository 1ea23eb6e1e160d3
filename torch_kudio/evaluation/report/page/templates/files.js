// The table of files. file_table.py describes its data.

const ROWS_PER_PAGE = 50;
const { file, system, fileNames, columns, links } = JSON.parse(document.getElementById("data").textContent);
const table = document.getElementById("rows");
const filter = document.getElementById("filter");
const onlyAudible = document.getElementById("audible");
const previousButton = document.getElementById("previous");
const nextButton = document.getElementById("next");

const order = file.cells.map((_, row) => row);
const searchTexts = order.map(searchTextOf);
let firstShown = 0;

function textOf(column, row) {
  return column.texts[column.cells[row]] ?? "";
}

function simplified(text) {
  return text.normalize("NFC").toLowerCase().replaceAll("\\", "/");
}

// All that a row can be found by. Its name comes as a path, with the extension of each of its files.
function searchTextOf(row) {
  const path = `${textOf(system, row)}/${textOf(file, row)}`;
  const extensions = textOf(fileNames, row).match(/\.\w+(?= |$)/g) ?? [];
  const texts = columns.filter((column) => column.searched).map((column) => textOf(column, row));
  const paths = extensions.map((extension) => path + extension);
  return simplified([path, ...paths, textOf(fileNames, row), ...texts].join("\n"));
}

function rowsMatching(query) {
  const words = query.split(/\s+/);
  return order.filter((row) => words.every((word) => searchTexts[row].includes(word)));
}

// The page does not know the files' folders. So of a path that no row matches, take the longest end that one does.
function matchingEndOf(query) {
  const parts = query.split("/");
  const ends = parts.map((_, first) => parts.slice(first).join("/"));
  return ends.find((end) => end !== "" && rowsMatching(end).length > 0) ?? query;
}

function append(parent, tag, properties) {
  return Object.assign(parent.appendChild(document.createElement(tag)), properties);
}

function drawRow(row) {
  const line = table.tBodies[0].insertRow();
  const heading = append(append(line, "th", { scope: "row", className: "names" }), "div");
  if (row in links) {
    const [card, signal] = links[row];
    const link = append(heading, "a", { href: `#card-${card + 1}`, textContent: textOf(file, row) });
    link.addEventListener("click", () => players.get(`card-${card + 1}`).choose(signal));
  } else {
    append(heading, "span", { textContent: textOf(file, row) });
  }
  heading.append(" ");
  append(heading, "span", { className: "quiet", textContent: textOf(system, row) });
  for (const column of columns) {
    append(line, "td", { className: column.number ? "number" : "", textContent: textOf(column, row) });
  }
}

function draw(first) {
  const typed = simplified(filter.value).trim().replace(/^["']|["']$/g, "");  // A copied path may come in quotes.
  const query = matchingEndOf(typed);
  const rows = rowsMatching(query).filter((row) => !onlyAudible?.checked || row in links);
  const end = Math.min(first + ROWS_PER_PAGE, rows.length);
  firstShown = first;
  table.tBodies[0].replaceChildren();
  rows.slice(first, end).forEach(drawRow);
  const shortened = query === typed ? "" : ` that match “${query}”`;
  const count = rows.length > 0 ? `Rows ${first + 1} to ${end} of ${rows.length}${shortened}` : "No row matches.";
  document.getElementById("count").textContent = count;
  previousButton.disabled = first === 0;
  nextButton.disabled = end === rows.length;
}

// Empty cells come last in either direction.
function sortBy(cells, button) {
  const direction = button.dataset.sorted === "ascending" ? "descending" : "ascending";
  for (const other of table.tHead.querySelectorAll("button")) {
    delete other.dataset.sorted;
    other.parentElement.removeAttribute("aria-sort");
  }
  button.dataset.sorted = direction;
  button.parentElement.setAttribute("aria-sort", direction);
  const sign = direction === "ascending" ? 1 : -1;
  order.sort((a, b) => (cells[a] === null) - (cells[b] === null) || sign * (cells[a] - cells[b]));
  draw(0);
}

function addHeading(className, ...ownColumns) {
  const heading = append(table.tHead.rows[0], "th", { scope: "col", className });
  for (const column of ownColumns) {
    const button = append(heading, "button", { type: "button", textContent: column.name });
    button.addEventListener("click", () => sortBy(column.cells, button));
  }
}

addHeading("names", file, system);
for (const column of columns) {
  addHeading(column.number ? "number" : "", column);
}
filter.addEventListener("input", () => draw(0));
onlyAudible?.addEventListener("change", () => draw(0));
previousButton.addEventListener("click", () => draw(firstShown - ROWS_PER_PAGE));
nextButton.addEventListener("click", () => draw(firstShown + ROWS_PER_PAGE));
draw(0);
