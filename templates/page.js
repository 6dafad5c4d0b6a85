// Brings the page to life: sortable tables, and findings that lead to their evidence.

/** @param {HTMLTableElement} table */
function makeSortable(table) {
  const headers = [...table.querySelectorAll("th")];
  headers.forEach((header, column) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: header.textContent });
    header.replaceChildren(button);
    header.addEventListener("click", () => {
      const isNumber = header.classList.contains("n");
      const descending = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
      headers.forEach((other) => (other.ariaSort = null));
      header.ariaSort = descending ? "descending" : "ascending";
      /** @type {(a: HTMLElement, b: HTMLElement) => number} */
      const compare = (a, b) =>
        isNumber ? Number(a.dataset.value) - Number(b.dataset.value) : (a.textContent ?? "").localeCompare(b.textContent ?? "");
      const rows = [...table.tBodies[0].rows];
      table.tBodies[0].append(...rows.sort((a, b) => (descending ? -1 : 1) * compare(a.cells[column], b.cells[column])));
    });
  });
}

/** @param {Timeline} timeline */
function linkFindings(timeline) {
  for (const finding of document.querySelectorAll("article")) {
    const button = finding.querySelector("button");
    if (!button) continue;
    button.hidden = false;
    finding.classList.add("linked");
    for (const link of [button, finding.querySelector("h3")]) {
      link?.addEventListener("click", () => timeline.showEvidence(Number(finding.dataset.finding)));
    }
  }
}

/** @type {Packed[]} */
const runs = JSON.parse(element("#data", HTMLScriptElement).text);
if (runs.length) linkFindings(new Timeline(runs));
[...document.querySelectorAll("table")].filter((table) => table.classList.contains("sortable")).forEach(makeSortable);
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((details) => (details.open = true)));
