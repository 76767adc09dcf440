//! Just enough of XLA's text format to walk a compiled program.

use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Module<'a> {
    computations: HashMap<&'a str, Computation<'a>>,
    entry: &'a str,
}

#[derive(Default)]
pub(super) struct Computation<'a> {
    pub instructions: Vec<Instruction<'a>>,
    by_name: HashMap<&'a str, usize>,
    root: usize,
}

/// `%name = shape opcode(arguments), attributes`
pub(super) struct Instruction<'a> {
    pub name: &'a str,
    pub shape: &'a str,
    pub opcode: &'a str,
    pub arguments: &'a str,
    attributes: &'a str,
}

impl<'a> Module<'a> {
    /// Lines that are neither an instruction nor the start of a computation are passed over.
    pub(super) fn parse(text: &'a str) -> Self {
        let (mut module, mut current) = (Self::default(), "");
        for line in text.lines() {
            let header = line.strip_prefix("ENTRY ").unwrap_or(line);
            if let Some((name, _)) = header.strip_prefix('%').and_then(|rest| rest.split_once(' '))
            {
                current = name;
                if header != line {
                    module.entry = name;
                }
            } else if let Some(instruction) = Instruction::parse(line) {
                let computation = module.computations.entry(current).or_default();
                let index = computation.instructions.len();
                if line.trim_start().starts_with("ROOT ") {
                    computation.root = index;
                }
                computation.by_name.insert(instruction.name, index);
                computation.instructions.push(instruction);
            }
        }
        module
    }

    pub(super) fn entry(&self) -> Option<&Computation<'a>> {
        self.computations.get(self.entry)
    }

    /// The computations that one of an instruction's attributes names.
    pub(super) fn callees(&self, of: &Instruction, key: &str) -> Vec<&Computation<'a>> {
        let names = names(of.attribute(key).unwrap_or_default());
        names.filter_map(|name| self.computations.get(name)).collect()
    }
}

impl<'a> Computation<'a> {
    pub(super) fn get(&self, name: &str) -> Option<&Instruction<'a>> {
        self.by_name.get(name).map(|&index| &self.instructions[index])
    }

    pub(super) fn root(&self) -> &Instruction<'a> {
        &self.instructions[self.root]
    }
}

impl<'a> Instruction<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let line = line.trim_start().trim_start_matches("ROOT ").strip_prefix('%')?;
        let (name, rest) = line.split_once(" = ")?;
        let (shape, rest) = split_outside_brackets(rest, ' ');
        let (opcode, rest) = rest.split_once('(')?;
        let (arguments, attributes) = split_outside_brackets(rest, ')');
        Some(Self { name, shape, opcode, arguments, attributes })
    }

    /// An operand's name ends in `#N` when it stands for one element of a tuple.
    pub(super) fn operand(&self, index: usize) -> Option<&'a str> {
        names(self.arguments).nth(index)
    }

    /// The value of `key=value`.
    pub(super) fn attribute(&self, key: &str) -> Option<&'a str> {
        let (_, rest) = self.attributes.split_once(&format!(", {key}="))?;
        Some(split_outside_brackets(rest, ',').0)
    }

    /// The quoted text after `marker`, however deep in the attributes it is.
    pub(super) fn quoted_after(&self, marker: &str) -> Option<&'a str> {
        self.attributes.split_once(marker)?.1.strip_prefix('"')?.split('"').next()
    }

    pub(super) fn dims(&self) -> Option<Vec<i64>> {
        let (_, dims) = self.shape.split_once(']')?.0.split_once('[')?;
        dims.split_terminator(',').map(|size| size.parse().ok()).collect()
    }
}

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split('%').skip(1).filter_map(|rest| rest.split([',', ' ', '}']).next())
}

fn split_outside_brackets(text: &str, separator: char) -> (&str, &str) {
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            _ if character == separator && depth == 0 => {
                return (&text[..index], &text[index + 1..]);
            }
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    (text, "")
}
