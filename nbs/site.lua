-- Repairs to the pages of the site.

-- Links name a heading as JupyterLab does, in the heading's own case. Quarto's anchors are in lower case.
function Link(link)
  link.target = link.target:gsub("^([^:#]*)(#.+)$", function(page, anchor) return page .. anchor:lower() end)
  return link
end

-- MathML has no \tag, and the papers' equation numbers should show.
function Math(math)
  math.text = math.text:gsub("\\tag(%b{})", function(tag) return "\\qquad\\text{(" .. tag:sub(2, -2) .. ")}" end)
  return math
end

-- nbdev reads signatures from a running notebook, where the notebook's own classes are in `__main__`.
function CodeBlock(block)
  block.text = block.text:gsub("__main__%.", "")
  return block
end
