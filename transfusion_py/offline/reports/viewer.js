// Shows one frame, without the boxes below the score slider. viewer.py passes in the variables.
// `orders` has a list of frames for each button of `order`, and `slider` is a place in that list.
const frames = orders[order.active]
if (cb_obj.origin === next || cb_obj.origin === previous) {
  const step = cb_obj.origin === next ? 1 : -1
  slider.value = Math.min(Math.max(slider.value + step, 1), frames.length)
  return
}
if (cb_obj === order) {
  // Stay on the frame that is shown, if the new order has it.
  const place = frames.indexOf(orders[1 - order.active][slider.value - 1])
  slider.setv({end: Math.max(frames.length, 2), value: Math.max(place, 0) + 1})
}
const frame = frames[slider.value - 1]
const level = Math.round(score.value * topLevel)

function show([all, shown, starts], isShown) {
  const data = {}
  for (const [name, column] of Object.entries(all.data)) {
    const rows = Array.from(column.slice(starts[frame], starts[frame + 1]))
    data[name] = rows.filter((_, i) => isShown(all.data, starts[frame] + i))
  }
  shown.data = data
}

if (cb_obj !== score) {
  show(points, () => true)
}
const tally = layers.map(([name, sources, counts]) => {
  show(sources, (data, row) => data.first_level[row] <= level && level <= data.last_level[row])
  return `${name}: ${counts[frame][level]}`
})
caption.text = `${captions[frame]} ${tally.join(", ")}.`
