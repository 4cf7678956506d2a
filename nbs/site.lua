-- Two repairs to the pages of the site.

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
