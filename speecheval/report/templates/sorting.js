for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const compare = (first, second) => {
      const [a, b] = [first, second].map(row => row.cells[heading.cellIndex]);
      if (!heading.classList.contains("figure")) {
        return sign * a.textContent.localeCompare(b.textContent, undefined, {numeric: true});
      }
      const [x, y] = [a, b].map(cell => parseFloat(cell.dataset.order));
      // Empty cells go last either way.
      return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
    };
    body.append(...[...body.rows].sort(compare));
  });
}
