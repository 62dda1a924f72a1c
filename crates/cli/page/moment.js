// What was live at the picked moment, or what grew in the picked range.

function momentSection(memory, story) {
  const peak = story.placeOf(story.peakStep, view.axis);
  const order = (a, b) => story.positionOf(a, view.axis) - story.positionOf(b, view.axis) || a.step - b.step;
  const [first, last] = view.picked.length ? [...view.picked].sort(order) : [peak];
  const gains = last ? story.gains(first.step, last.step) : story.gains(-1, first.step);
  const stacks = gains.filter((gain) => gain.stack && gain.bytes > 0);
  const flame = stacks.length > 0 && flameGraph(last ? "Growth by stack" : "Live bytes by stack", stacks);
  const sums = breakdown(gains);
  if (last) {
    const heading = `What grew from ${placeName(story, first)} to ${placeName(story, last)}`;
    const levels = [first, last].map((place) => bytes(story.liveAt(place.step)));
    const note = `Live bytes went from ${levels[0]} to ${levels[1]}: ${signed(sums.bytes)}.`;
    const hasGrown = gains.some((gain) => gain.bytes > 0);
    return section("moment", heading, hasGrown ? note : `${note} Nothing grew.`, rankings(sums, "gain"), flame);
  }
  const idle = story.held[first.step] - sums.bytes;
  const note = `${bytes(sums.bytes)} in ${plural(sums.blocks, "block")}.${idle > 0 ? ` The pool held ${bytes(idle)} more.` : ""}`;
  const heading = `Live at ${first.step === peak.step ? "the peak" : placeName(story, first)}`;
  return section("moment", heading, note, rankings(sums, "live"), flame);
}
