//! Parses the data type in a cast.

use unskew_model::{Column, DataType};

use super::Parser;
use super::literal::INTERVAL_UNITS;
use crate::Result;

impl Parser<'_> {
    pub(super) fn data_type(&mut self) -> Result<DataType> {
        let start = self.start();
        let name = self.identifier()?.name.to_lowercase();
        if matches!(&*name, "array" | "map" | "struct") {
            return self.nested(|parser| parser.complex_type(&name));
        }
        if name == "interval" {
            while self.eat_any(&INTERVAL_UNITS).is_some() || self.eat("TO") {}
            return Ok(DataType::Other("interval".into()));
        }
        let arguments = if self.at("(") { self.parenthesised(|parser| Ok(parser.advance()))? } else { Vec::new() };
        let has_zone = self.eat_any(&["WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE"]);
        if self.eat("COLLATE") {
            self.path()?;
            return Ok(DataType::Other(self.since(start).of(self.text).to_lowercase()));
        }
        let arguments: Vec<&str> = arguments.into_iter().map(|token| self.text_of(token)).collect();
        Ok(match (&*name, &arguments[..]) {
            ("timestamp", []) if has_zone == Some("WITHOUT TIME ZONE") => DataType::TimestampNtz,
            // A cast to CHAR or VARCHAR neither pads nor truncates, so it is a cast to STRING.
            ("char" | "character" | "varchar", _) => DataType::String,
            ("dec" | "numeric", []) => DataType::parse("decimal"),
            ("dec" | "numeric" | "decimal", [_, ..]) => DataType::parse(&format!("decimal({})", arguments.join(","))),
            (_, []) => DataType::parse(&name),
            _ => DataType::Other(name),
        })
    }

    fn complex_type(&mut self, name: &str) -> Result<DataType> {
        if self.eat("<>") {
            return Ok(DataType::Struct(Vec::new()));
        }
        self.expect("<")?;
        let data_type = match name {
            "array" => DataType::Array(Box::new(self.data_type()?)),
            "map" => {
                let key = self.data_type()?;
                self.expect(",")?;
                DataType::Map(Box::new(key), Box::new(self.data_type()?))
            }
            _ if self.at(">") => DataType::Struct(Vec::new()),
            _ => DataType::Struct(self.list(Self::field)?),
        };
        self.expect(">")?;
        Ok(data_type)
    }

    fn field(&mut self) -> Result<Column> {
        let name = self.identifier()?.name;
        self.eat(":");
        let data_type = self.data_type()?;
        self.eat("NOT NULL");
        if self.eat("COMMENT") {
            self.advance();
        }
        Ok(Column::new(name, data_type))
    }
}
