// A phone draws no scroll bar, so a box that is cut off would look whole. loopcraft.css draws the cues.
// A box that scrolls is also a stop for the Tab key, so that the arrow keys can move it. No other box is.
document.addEventListener("DOMContentLoaded", () => {
  const BOXES = 'article :is([style*="overflow"], .cell_output, .cell_output .output, .table-wrapper, .highlight, pre)';
  const scrolling = new Set();
  const measure = (box) => [box, box.scrollWidth - box.clientWidth, box.scrollHeight - box.clientHeight, box.scrollLeft];
  const mark = ([box, wider, taller, left]) => {
    box.classList.toggle("scrolls", wider > 2);
    box.classList.toggle("more-left", left > 2);
    box.classList.toggle("more-right", wider - left > 2);
    if (wider > 2 || taller > 2) box.tabIndex = 0;
    else box.removeAttribute("tabindex");
  };
  // A fold that opens changes what a box holds, and a slider that moves makes new boxes.
  const markAll = () =>
    requestAnimationFrame(() => {
      for (const box of scrolling) if (!box.isConnected) scrolling.delete(box), sizes.unobserve(box);
      for (const box of document.querySelectorAll(BOXES)) {
        if (scrolling.has(box) || !["auto", "scroll"].includes(getComputedStyle(box).overflowX)) continue;
        scrolling.add(box);
        sizes.observe(box);
        box.addEventListener("scroll", () => mark(measure(box)), { passive: true });
      }
      [...scrolling].map(measure).forEach(mark);
    });
  const sizes = new ResizeObserver(markAll);
  for (const event of ["input", "click"]) document.addEventListener(event, markAll);
  markAll();
});
