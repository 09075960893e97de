// Loads an exhibit's script when the reader comes near it. Until then, and if that fails, its stand-in stays.
(root => {
  const link = root.querySelector(":scope > a");
  let isNear = false;
  function load() {
    if (!isNear || root.dataset.state) return;
    const address = new URL(link.href), script = document.createElement("script");
    address.searchParams.set("v", link.dataset.version);
    script.src = address;
    script.onload = () => root.dataset.state || script.loopcraft?.(root, new URL("model.js" + address.search, address).href);
    document.head.append(script);
  }
  new IntersectionObserver(seen => {
    isNear = seen.at(-1).isIntersecting;
    load();
  }, {rootMargin: "200px"}).observe(root);
  new MutationObserver(load).observe(link, {attributeFilter: ["href"]});
})(document.currentScript.parentNode);
