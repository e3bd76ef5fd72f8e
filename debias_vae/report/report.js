"use strict";
const viewer = document.getElementById("viewer");
const table = document.getElementById("flagged");

for (const box of document.querySelectorAll("input.overlay-toggle")) {
  box.addEventListener("change", () => {
    document.body.classList.toggle("hide-overlays", !box.checked);
    for (const other of document.querySelectorAll("input.overlay-toggle")) other.checked = box.checked;
  });
}

function enlargeCard(card) {
  const copy = card.cloneNode(true);
  copy.removeAttribute("id");
  viewer.querySelector(".viewer-content").replaceChildren(copy);
  viewer.showModal();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a.show");
  const card = link ? document.getElementById(link.hash.slice(1)) : event.target.closest(".gallery .photo")?.closest(".card");
  if (card) {
    event.preventDefault();
    enlargeCard(card);
  } else if (event.target === viewer) {
    viewer.close();
  }
});

if (table) {
  const rows = [...table.tBodies[0].rows];
  document.getElementById("filter").addEventListener("input", (event) => {
    const query = event.target.value.toLowerCase();
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(query);
  });
  for (const heading of table.tHead.rows[0].cells) {
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of heading.parentNode.cells) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[heading.cellIndex].textContent;
      const compare = heading.classList.contains("number")
        ? (a, b) => (Number(text(a)) || 0) - (Number(text(b)) || 0)
        : (a, b) => text(a).localeCompare(text(b), undefined, { numeric: true });
      table.tBodies[0].append(...rows.sort((a, b) => sign * compare(a, b)));
    });
  }
}
