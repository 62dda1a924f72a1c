// What was live at the picked moment, or what grew in the picked range.

/** `steps` are the two to compare. In a long trace, stacks are kept for fewer moments than the other labels. */
function flameBetween(story, steps, heading) {
  const { stacks } = story;
  const similar = steps.map((step) => stacks.stepLike(story.event[step] ?? 0, story.liveAt(step)));
  const gains = stacks.gains(...similar).filter((gain) => gain.bytes > 0);
  const isExact = similar.every((step, index) => step < 0 || stacks.event[step] === story.event[steps[index]]);
  const when = (step) => placeName(story, { axis: view.axis, x: stacks[view.axis][step] });
  const instead = isExact
    ? ""
    : ` (stacks were kept for ${similar
        .filter((step) => step >= 0)
        .map(when)
        .join(" and ")})`;
  return gains.length > 0 && flameGraph(heading + instead, gains);
}

function momentSection(memory, story) {
  const peak = story.placeOf(story.peakStep, view.axis);
  const order = (a, b) => story.positionOf(a, view.axis) - story.positionOf(b, view.axis) || a.step - b.step;
  const [first, last] = view.picked.length ? [...view.picked].sort(order) : [peak];
  const steps = last ? [first.step, last.step] : [-1, first.step];
  const gains = story.gains(...steps);
  const flame = flameBetween(story, steps, last ? "Growth by stack" : "Live bytes by stack");
  // At the peak, no holder is folded.
  const sums = !last && first.step === peak.step ? memory.at_peak : breakdown(gains);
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
