// A phone draws no scroll bar, so a box that is cut off would look whole. loopcraft.css draws the cues.
document.addEventListener("DOMContentLoaded", () => {
  const boxes = document.querySelectorAll('article :is([style*="overflow"], .cell_output, .table-wrapper, pre)');
  const scrolling = [...boxes].filter((box) => ["auto", "scroll"].includes(getComputedStyle(box).overflowX));
  const mark = (box) => {
    const hidden = box.scrollWidth - box.clientWidth;
    box.classList.toggle("scrolls", hidden > 2);
    box.classList.toggle("more-left", box.scrollLeft > 2);
    box.classList.toggle("more-right", hidden - box.scrollLeft > 2);
  };
  // A fold that opens or a slider that moves changes what a box holds.
  const markAll = () => requestAnimationFrame(() => scrolling.forEach(mark));
  const sizes = new ResizeObserver(markAll);
  for (const box of scrolling) {
    sizes.observe(box);
    box.addEventListener("scroll", () => mark(box), { passive: true });
  }
  for (const event of ["input", "click"]) document.addEventListener(event, markAll);
});
