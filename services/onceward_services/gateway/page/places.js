// Back returns to the row that was left, although new rows may have pushed it down meanwhile.

history.scrollRestoration = "manual";

/** Call it as a link is followed. */
export function rememberPlace(link) {
  const row = link.closest("[data-key]");
  const place = { key: row?.dataset.key, href: link.getAttribute("href"), top: link.getBoundingClientRect().top, scrolled: scrollY };
  history.replaceState(place, "");
}

/** Call it once a page has first been drawn. One that is new to the history has no place, and starts at its top. */
export function returnToPlace(main) {
  const place = history.state;
  const isIt = (link) => link.getAttribute("href") === place.href && link.closest("[data-key]")?.dataset.key === place.key;
  const link = place && [...main.querySelectorAll("a")].find(isIt);
  scrollTo(0, link ? scrollY + link.getBoundingClientRect().top - place.top : (place?.scrolled ?? 0));
  link?.focus({ preventScroll: true });
}
